"""Checks the history of one key by Wing and Gong's search, with Lowe's memo."""
import collections

Operation = collections.namedtuple("Operation", "began ended name arguments result")


def apply(value, name, arguments):
    """The result, and the value that it leaves."""
    if name == "get":
        return value, value
    if name == "put":
        return None, arguments[0]
    if name == "delete":
        return value is not None, None
    if name == "add":
        return ((value or 0) + arguments[0],) * 2
    expected, new = arguments
    return (True, new) if value == expected else (False, value)


def is_linearizable(callers):
    """Each caller has its operations in order."""
    unseen = [((0,) * len(callers), None)]
    seen = set(unseen)
    while unseen:
        places, value = unseen.pop()
        heads = {n: each[at] for n, (each, at) in enumerate(zip(callers, places)) if at < len(each)}
        if not heads:
            return True
        first_end = min(head.ended for head in heads.values())
        for n, head in heads.items():
            result, after = apply(value, head.name, head.arguments)
            state = (*places[:n], places[n] + 1, *places[n + 1 :]), after
            if head.began <= first_end and result == head.result and state not in seen:
                seen.add(state)
                unseen.append(state)
    return False
