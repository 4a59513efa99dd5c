"""``daskmix serve``"""

import click

from daskmix.cli import options


@click.command()
@options.model
@click.option(
    "--host",
    default="127.0.0.1",
    help="The address to listen on. Anyone who can reach it can use the model.",
)
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="0 takes any free port.")
@click.option("--max-bytes", type=click.IntRange(1), help="Of one request.  [default: 4000000]")
@click.option("--max-rows", type=click.IntRange(1), help="Of one request.  [default: 10000]")
@click.option(
    "--timeout",
    type=click.IntRange(1),
    default=20,
    help="Seconds until a stalled client is dropped. Under 1 KiB in half of them is a stall.",
)
@options.unseen
@click.option("--access-log", is_flag=True, help="Print a line for each request.")
def serve(
    model: str,
    host: str,
    port: int,
    timeout: int,
    access_log: bool,
    unseen: str,
    **limits: int | None,
) -> None:
    """Answer for a saved MODEL over HTTP: membership probabilities and anomaly scores."""
    from daskmix.serving import create_app  # first, as it names the extra that is missing

    app = create_app(model, unseen=unseen, **{name: size for name, size in limits.items() if size})

    import socket

    from daskmix.serving.server import run_server

    if not host:
        raise click.BadParameter("give an address; 0.0.0.0 is every one", param_hint="--host")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, port), family=family) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # a reply is two writes
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        click.echo(f"Serving {model} at {url}/predict; see {url}/docs", err=True)
        run_server(app, listener, timeout, access_log)
