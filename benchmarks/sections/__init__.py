"""One script for each table of docs/benchmarks.md. They use the public interface alone."""
