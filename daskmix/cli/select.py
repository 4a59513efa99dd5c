import click


@click.command()
def select() -> None:
    pass
