"""The Markdown table that the benchmarks print."""


def print_row(measurement: str, result: str) -> None:
    print(f"| {measurement} | {result} |", flush=True)
