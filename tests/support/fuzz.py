"""Puts odd values into a document."""

import copy

ODD = [
    *(None, True, False, 0, -1, 1, 7, 2**31, 2**62, -(2**63), 10**30, 0.5, 1e308, float("nan"), float("inf")),
    *("", "0", "x", "-1", "\udc80\x1b[31m\n", "é" * 5000, "[]", "[1, 1]", "[3, 0]", "[-1]", "[99999999999]", "{}"),
    *("nccl:send 9->9", "nccl:recv 0<-0", "nccl:coalesced", "gloo:all_reduce", "completed", "started"),
    *([], [[]], [None], [[-1, 2**62]], [["a"]], [1, 2, 3], ["0", "x"], {}, {"a": 1}, {"0": {}}),
]


def places(node):
    if isinstance(node, dict | list):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from places(node[key])


def mutate(document, dice):
    """Changes or removes one to three values, or one field of every entry. Shallow places are as likely as deep."""
    for _ in range(dice.randint(1, 3)):
        by_key = {}
        for parent, key in places(document):
            by_key.setdefault(key if isinstance(key, str) else 0, []).append((parent, key))
        if not by_key:
            break
        chosen = dice.choice(list(by_key.values()))
        everywhere = isinstance(chosen[0][1], str) and dice.random() < 0.3
        remove, odd = dice.random() < 0.15, dice.choice(ODD)
        for parent, key in chosen if everywhere else [dice.choice([chosen[0], chosen[-1], dice.choice(chosen)])]:
            if remove:
                del parent[key]
            else:
                parent[key] = copy.deepcopy(odd)
    return document
