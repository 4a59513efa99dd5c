import click


@click.command()
def errors() -> None:
    pass
