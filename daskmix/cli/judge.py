import click


@click.command()
def goodness_of_fit() -> None:
    pass


@click.command()
def profile() -> None:
    pass


@click.command()
def stability() -> None:
    pass
