import click


@click.command()
def posterior() -> None:
    pass
