"""Cuts a program into passes over a block of elements.

One element's chain of dependent operations is far longer than a processor can look ahead. In a
short pass, successive vectors overlap and keep its arithmetic units busy.
"""

import math

from certified_logei_kernels.graph import Node, Program
from certified_logei_kernels.llvm import Target

# Rough cycles. They steer only the order of work, never a result.
LATENCY = {"div": 13, "fma": 4, "mul": 3, "align": 8, "power_of_two": 4, "item": 0, "neg": 0}
# By the format's bits, and whether there are 32 vector registers. Measured over all kernels.
PASS_LATENCY = {(64, True): 36, (64, False): 36, (32, True): 44, (32, False): 30}


def passes(program: Program, target: Target) -> list[list[Node]]:
    """The operations of an inlined program, grouped so that operands never come later."""
    work = [node for node in program.nodes if node.op not in ("input", "constant")]
    start: dict[Node, int] = dict.fromkeys(program.nodes, 0)
    finish = dict(start)
    for node in work:
        start[node] = max(finish[arg] for arg in node.args)
        finish[node] = start[node] + LATENCY.get(node.op, 2)
    length = max(finish.values()) + 1
    count = math.ceil(length / PASS_LATENCY[program.format.bits, target is Target.AVX512])
    when = {node: start[node] * count // length for node in work}

    readers: dict[Node, list[Node]] = {node: [] for node in program.nodes}
    for node in work:
        if node.op == "item":
            when[node] = when[node.args[0]]
        for arg in node.args:
            readers[arg].append(node)

    def traffic(nodes: set[Node]) -> int:
        """Loads and (dearer) stores that carry these values from one pass to another."""
        total = 0
        for node in nodes:
            later = {when[reader] for reader in readers[node]} - {when.get(node)}
            total += (node.op != "constant") * len(later) + 2 * bool(later and node in when)
        return total

    # Put off an operation until its first reader's pass where that carries no more across.
    for node in reversed(work):
        if node.op not in ("align", "item") and readers[node]:
            early, before = when[node], traffic({node, *node.args})
            when[node] = min(when[reader] for reader in readers[node])
            if traffic({node, *node.args}) > before:
                when[node] = early
    groups = [[node for node in work if when[node] == index] for index in range(count)]
    return [group for group in groups if group]
