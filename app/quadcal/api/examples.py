"""Holds the request examples of the OpenAPI page. They work when tried from the top of the page down."""

from fastapi.openapi.models import Example

_TICKETS = [
    ("I was charged twice this month", "billing"),
    ("Please send me last year's invoices", "billing"),
    ("Why did the price of my plan go up?", "billing"),
    ("I want a refund for the annual subscription", "billing"),
    ("My card was declined at renewal", "billing"),
    ("The app crashes when I open the camera", "tech"),
    ("Error 502 when I save a schedule", "tech"),
    ("The sensor drops off the network every night", "tech"),
    ("Video freezes after the last update", "tech"),
    ("The screen stays blank after a restart", "tech"),
]
_PROMPT = {"instruction": "Route each ticket.\n\n", "template": "Ticket: {text}\nTeam: {label}"}
_LABELS = {"billing": "Billing", "tech": ["Technical", "Support"]}
_EXAMPLES = [{"text": text, "label": label} for text, label in _TICKETS]
_SCORED = [
    {"log_probs": {"yes": yes, "no": no}, "label": label}
    for yes, no, label in [
        (-0.1, -2.9, "yes"),
        (-0.2, -2.4, "yes"),
        (-0.1, -3.3, "yes"),
        (-0.5, -1.1, "no"),
        (-0.6, -1.0, "no"),
        (-0.4, -1.4, "no"),
    ]
]


def _example(summary: str, **value: object) -> Example:
    return Example(summary=summary, value=value)


FIT = {
    "text": _example("Texts and labels", task_id="example", examples=_EXAMPLES),
    "prompt": _example(
        "Your own prompt", task_id="example", examples=_EXAMPLES, labels=_LABELS, prompt=_PROMPT
    ),
    "scores": _example("Precomputed scores", task_id="example-scores", examples=_SCORED),
    "choice": _example(
        "Multiple choice",
        task_id="example-choice",
        kind="choice",
        method="pmi_dc",
        prompt={"template": "{text} {label}"},
    ),
    "generation": _example(
        "Open answers",
        task_id="example-generation",
        kind="generation",
        prompt={
            "template": "Country: {text}\nCapital: {label}",
            "demonstrations": [{"text": "Peru", "label": "Lima"}],
        },
    ),
}
PREDICT = {
    "text": _example(
        "Texts", task_id="example", inputs=["Why two charges?", {"id": 7, "text": "It will not start"}]
    ),
    "scores": _example(
        "Precomputed scores", task_id="example-scores", inputs=[{"log_probs": {"yes": -0.5, "no": -1.2}}]
    ),
    "choice": _example(
        "Multiple choice",
        task_id="example-choice",
        inputs=[
            {
                "text": "The road was wet because",
                "choices": ["it rained.", "it was sunny."],
                "domain_premise": "because",
            }
        ],
    ),
    "generation": _example("Open answers", task_id="example-generation", inputs=["France"]),
}
REFIT = {
    "auto": _example("The most accurate method", method="auto"),
    "same": _example("On a new model"),
    "relabel": _example("Rename a label", relabel={"tech": "technical"}, activate=False),
}
DISTILL = {"close": _example("Close to the full calibrator", max_disagreement=0.03)}
ERASE = {"text": _example("One customer's text", texts=["Sync keeps failing"], ids=["ticket-17"])}
ACTIVATE = {"first": _example("Roll back", version=1)}
_FRESH = [
    {"text": "Where is my receipt?", "label": "billing"},
    {"text": "Sync keeps failing", "label": "tech"},
]
EVALUATE = {"text": _example("Fresh rows", examples=_FRESH)}
ESTIMATE = {"text": _example("A batch", inputs=["Where is my receipt?", "Sync fails", "Refund please"])}
FEEDBACK = {"text": _example("Corrected labels", examples=_FRESH)}
POOL = {"text": _example("Unlabelled texts", inputs=["Can I pay by invoice?", "The app logs me out"])}
SUGGEST = {
    "text": _example("Unlabelled texts", inputs=["The invoice page crashes", "Refund please"], count=1)
}
TO_LABEL = {"next": _example("Random and chosen texts", count=2)}
_TEAM = {"type": "choice", "criteria": {"billing": "Charges and refunds", "tech": "Crashes and errors"}}
QUESTIONS = {
    "both": _example(
        "A task, and a question with no labels",
        state="I was charged twice!",
        questions={"example": _TEAM, "Angry": {"type": "noul", "instructions": "Is the writer angry?"}},
    )
}
CLASSIFY = {"text": _example("One text", inputs="Why two charges?", parameters={"top_k": 2})}
SCORE = {"text": _example("Raw scores", prompt=_PROMPT, labels=_LABELS, inputs=["Why two charges?"])}
TASK_ID = {"example": Example(value="example")}
LOGGING = {"tenth": _example("Keep a tenth for a month", share=0.1, days=30)}
