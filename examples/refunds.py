"""An agent that knows nothing of retoma: no import of it, no checkpointer and no wrapper.

It needs `langchain`, `langchain-anthropic` and ANTHROPIC_API_KEY. `make demo` runs it with no key.

retoma run examples/refunds.py:agent --input '{"messages": "Refund orders 101 to 105."}' --thread refunds
"""

from pathlib import Path

from langchain.agents import create_agent


def refund(order: int) -> str:
    """Pay an order's price back to its customer."""
    with Path("ledger.txt").open("a") as ledger:
        print("refunded order", order, file=ledger)
    return f"Order {order} is refunded."


agent = create_agent("anthropic:claude-sonnet-4-5", tools=[refund])
