"""Job chains and their orders."""

from datetime import datetime
from typing import Any

from scheduling.importers.jobscheduler import scripts
from scheduling.importers.jobscheduler.elements import Element
from scheduling.importers.jobscheduler.jobs import number
from scheduling.importers.jobscheduler.run_time import RunTime
from scheduling.importers.jobscheduler.tree import Tree
from scheduling.importers.translation import Draft, valid_name

NODES = ("job_chain_node", "job_chain_node.end", "file_order_sink", "job_chain_node.job_chain")


def add_chain(tree: Tree, path: str, chain: Element) -> None:
    draft = tree.draft("chains", "job_chain", path, chain.place)
    steps = [_step(tree, path, node, draft) for node in chain.children(*NODES)]
    declared = {step["name"] for step in steps}
    targets = dict.fromkeys(step[key] for step in steps for key in ("next", "error") if key in step)
    for name in (target for target in targets if target not in declared):
        draft.differs(f"The state {name!r} has no node; orders end there.")
        steps.append({"name": name})
    draft.keys = {"title": chain.get("title"), "steps": steps}
    tree.report_unread(chain, draft)


def _step(tree: Tree, chain: str, node: Element, draft: Draft) -> dict[str, Any]:
    step: dict[str, Any] = {"name": _state(node, "state")}
    if reference := node.get("job"):
        step["job"] = _job(tree, tree.find("job", reference, chain), node, draft)
    step |= {
        "next": _state(node, "next_state"),
        "error": _state(node, "error_state"),
        "on_error": node.get("on_error"),
        "delay": number(node.get("delay")),
    }
    return {key: value for key, value in step.items() if value or key == "name"}


def _state(element: Element, attribute: str) -> str:
    return element.get(attribute) and valid_name(element.get(attribute))


def _job(tree: Tree, path: str, node: Element, chain: Draft) -> str:
    if not (job := tree.drafts.get(("job", path))):
        job = tree.draft("jobs", "job", path, node.place)
        reason = f"The job {path} is not among the imported files."
        job.keys = {"order": True, "shell": scripts.cannot_run(job, reason, node.place)}
    if not job.keys["order"]:
        job.keys["order"] = True
        job.differs(f"It is a step of {chain.name}, but was not an order job.", node.place)
    return job.name


def add_order(tree: Tree, path: str, order: Element, now: datetime) -> None:
    reference = order.get("job_chain")
    if not (chain := tree.drafts.get(("job_chain", tree.find("job_chain", reference, path)))):
        tree.translation.leave_out(f"This order's chain {reference!r} is not among the files.", order.place)
        return
    draft = tree.translation.draft(("orders", chain.name, order.get("id", "order")), order.place)
    draft.keys = {"title": order.get("title")}
    RunTime(tree, path, order, draft, now).write(can_repeat=False, can_schedule=True)
    if not draft.keys.get("schedule"):
        draft.differs("It has no start time, so it would start as soon as it is applied.")
    draft.keys |= {
        "params": scripts.pairs(tree, order.children("params"), "param", draft),
        "priority": number(order.get("priority")),
        "suspended": order.flag("suspended", False) or None,
    }
    for key, attribute in (("step", "state"), ("end_step", "end_state")):
        if (state := _state(order, attribute)) in (step["name"] for step in chain.keys["steps"]):
            draft.keys[key] = state
        elif state:
            draft.differs(f"Its {attribute} {state!r} is not in its chain.")
    for difference in chain.differences:
        draft.differs(f"In its chain, {difference.text}", difference.place)
    tree.report_unread(order, draft)
