import click


@click.command()
def update() -> None:
    pass
