"""A model's predictions over HTTP. It needs the extra ``serve``."""

try:
    from daskmix.serving.application import create_app
except ModuleNotFoundError as error:
    raise ImportError(f'serving needs {error.name}: pip install "daskmix[serve]"') from error

__all__ = ["create_app"]
