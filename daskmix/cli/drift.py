import click


@click.command()
def drift() -> None:
    pass
