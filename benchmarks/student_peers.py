"""Trains and times the student's peers. It needs `pip install setfit 'model2vec[distill]'`."""

import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import joblib
import numpy as np
from sklearn.linear_model import LogisticRegression

from quadcal.files.reading import Record
from quadcal.settings import DEFAULT_STUDENT_ENCODER

Predict: TypeAlias = Callable[[list[str]], Any]


def setfit(train: Sequence[Record], folder: Path, steps: int = -1, tokens: int = 256) -> Predict:
    """Train SetFit on 20 pairs for each row, or for that many steps. The model is kept in `folder`.

    Its contrastive training reads so many `tokens` of each text.
    """
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    names = np.unique([row["label"] for row in train])
    if not (file := folder / "model_head.pkl").exists():
        model = SetFitModel.from_pretrained(DEFAULT_STUDENT_ENCODER)
        texts = [row["text"] for row in train]
        labels = np.searchsorted(names, [row["label"] for row in train]).tolist()
        with tempfile.TemporaryDirectory() as scratch:
            arguments = TrainingArguments(
                scratch,
                batch_size=16,
                num_iterations=10,
                max_steps=steps,
                save_strategy="no",
                report_to="none",
                show_progress_bar=False,
            )
            trainer = Trainer(
                model, arguments, train_dataset=Dataset.from_dict({"text": texts, "label": labels})
            )
            whole = model.model_body.max_seq_length
            model.model_body.max_seq_length = tokens
            trainer.train_embeddings(texts, labels, args=arguments)
            model.model_body.max_seq_length = whole
            trainer.train_classifier(texts, labels, args=arguments)
        model.model_body.save(str(folder), create_model_card=False)
        joblib.dump(model.model_head, file)
    from sentence_transformers import SentenceTransformer

    body, head = SentenceTransformer(str(folder)), joblib.load(file)
    return lambda texts: names[head.predict(body.encode(texts, show_progress_bar=False))]


def model2vec(train: Sequence[Record], folder: Path) -> Predict:
    """Fit logistic regression on static embeddings, which model2vec distils from the same encoder."""
    from model2vec import StaticModel
    from model2vec.distill import distill

    if not folder.exists():
        distill(DEFAULT_STUDENT_ENCODER).save_pretrained(folder)
    model = StaticModel.from_pretrained(folder)
    head = LogisticRegression(C=30, max_iter=1000)
    head.fit(model.encode([row["text"] for row in train]), [row["label"] for row in train])
    return lambda texts: head.predict(model.encode(texts))


def accuracy(predict: Predict, rows: Sequence[Record]) -> float:
    return float(np.mean(predict([row["text"] for row in rows]) == np.array([row["label"] for row in rows])))


def accuracy_and_speed(predict: Predict, rows: Sequence[Record]) -> tuple[float, float]:
    """Return the accuracy, and the rows a second of one call in this process."""
    accuracy(predict, rows[:32])
    started = time.perf_counter()
    return accuracy(predict, rows), len(rows) / (time.perf_counter() - started)
