"""The tools of every agent here. The agents have no telemetry code: `opentelemetry-instrument` adds it."""


def lookup(city: str) -> str:
    """Gives the weather in a city."""
    return f"Sunny in {city}"


def book(city: str) -> str:
    """Books a trip to a city."""
    raise ValueError(f"No trips to {city}")
