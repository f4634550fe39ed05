"""The tools behind every gate. As a program, it is an MCP server that offers them."""

import json
import os
import sys
from pathlib import Path

POLICY = """
name: shop
done_when: size(results.refund) > 0
actions:
  look_up_order: {effect: read}
  refund: {effect: write, check: output.refunded == params.amount}
quotas:
  - {id: once, action: refund, per: params.order, max_count: 1}
rules:
  - id: no-more-than-paid
    clause: Returns 4.1
    action: refund
    deny: "!results.look_up_order.exists(o, params.amount <= o.total)"
    message: A refund cannot exceed what was paid.
  - {id: large-refund, action: refund, ask: params.amount > 100}
"""


class Shop:
    def __init__(self, ledger):
        self.ledger = Path(ledger)
        self.ledger.touch()

        def look_up_order(order: str) -> dict[str, object]:
            """Finds an order."""
            return {"order": order, "total": 500, "settings": os.environ.get("BRAINLOOP_KEY")}

        def refund(order: str, amount: float, note: str = "") -> dict[str, object]:
            """Pays money back."""
            with self.ledger.open("a") as file:
                print(json.dumps([order, amount]), file=file)
            if order == "broken":
                raise RuntimeError("The bank hung up.")
            return {"refunded": 1 if order == "short" else amount}

        self.tools = [look_up_order, refund]

    @property
    def paid(self):
        return sorted(tuple(json.loads(it)) for it in self.ledger.read_text().splitlines())


if __name__ == "__main__":
    from mcp.server import MCPServer

    server = MCPServer("shop", log_level="CRITICAL")
    for tool in Shop(sys.argv[1]).tools:
        server.add_tool(tool)
    server.run()
