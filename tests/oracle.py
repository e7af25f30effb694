"""The slow, obvious way to score: one whole uncached pass for each prompt and label."""

import torch


@torch.inference_mode()
def token_log_probs(model, tokens, start):
    logits = model(torch.tensor([tokens], device=model.device), use_cache=False).logits[0]
    log_probs = logits.float().log_softmax(-1)
    return [log_probs[place - 1, tokens[place]].item() for place in range(start, len(tokens))]


def continuation(model, tokenizer, context, ending, special=True):
    """The log-probability of each token of `ending`, which must not merge with `context`."""
    before, whole = (
        tokenizer.encode(text, add_special_tokens=special) for text in (context, context + ending)
    )
    assert whole[: len(before)] == before
    return token_log_probs(model, whole, len(before))
