"""A state and a question → the words of a prompt."""

import json

from asktree.planner.questions import Content, Question

STATE_LEAD = "Text:\n"
QUESTION_LEAD = "Question:\n"
GAP = "\n\n"
CUE = "Answer:"
YES_NO = ("no", "yes")


def as_text(content: Content) -> str:
    """JSON keeps its key order, so that a growing state keeps its start."""
    return content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)


def labels(question: Question) -> list[str]:
    if question.type == "noul":
        return list(YES_NO)
    if question.type == "score":
        return [as_text(level or "") for level in question.criteria.values()]
    return list(question.criteria)


def question_text(question: Question) -> str:
    text = as_text(question.instructions or "")
    if question.type == "noul":
        return text + " Answer yes or no."
    lines = (
        labels(question)
        if question.type == "score"
        else sorted(name + (f": {as_text(d)}" if d else "") for name, d in question.criteria.items())
    )
    return text + "\nOptions:\n" + "\n".join(f"- {line}" for line in lines)


def option_cues(question: Question) -> list[str]:
    if question.type == "score":
        return [f'Is it "{label}" or higher? {CUE}' for label in labels(question)[1:]]
    return [f'Is it "{label}"? {CUE}' for label in labels(question)]
