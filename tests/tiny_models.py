"""A real BERT checkpoint and real models, small enough to train in seconds."""

import json
from pathlib import Path

import torch
from transformers import BertConfig, BertForNextSentencePrediction, BertTokenizerFast

from newsim.features.documents import analyse_article, analyse_comment
from newsim.text.segmentation import Lexicon, get_segmenter
from newsim.training.data.corpus import Corpus, Example
from newsim.training.recipes import resolve_recipe
from newsim.training.trainer import TrainingTask, train

ROOT = Path(__file__).parents[1]
INPUTS = ROOT / "tests/inputs"
EXAMPLES = ROOT / "examples"
# Recipe overrides that enable distillation, for which the sample is too small by default.
# The context model is left out, since it would mask a difference between teacher and student.
WITH_STUDENT = {"student_pairs": 600, "student_learning_rate": 1e-3, "student_tolerance": 1, "context_model": False}


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_text("utf-8").splitlines()]


def write_jsonl(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), "utf-8")
    return path


def read_article_texts(directory=EXAMPLES):
    return {row["article_id"]: (row["title"], row["body"]) for row in read_jsonl(directory / "articles.jsonl")}


def write_encoder(directory, layers=2):
    files = [*EXAMPLES.glob("*.jsonl"), INPUTS / "articles.jsonl", INPUTS / "comments.jsonl"]
    characters = sorted(
        {character for file in files for character in file.read_text("utf-8").lower() if character.strip()}
    )
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *characters]
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "vocab.txt").write_text("\n".join(vocabulary), "utf-8")
    torch.manual_seed(0)
    dimensions = {"hidden_size": 32, "num_hidden_layers": layers, "num_attention_heads": 2, "intermediate_size": 64}
    config = BertConfig(vocab_size=len(vocabulary), max_position_embeddings=256, initializer_range=0.1, **dimensions)
    BertForNextSentencePrediction(config).save_pretrained(directory)
    BertTokenizerFast.from_pretrained(directory).save_pretrained(directory)
    return directory


def load_sample_corpus(labelled=True):
    segmenter = get_segmenter(Lexicon.from_user_word_lists())
    articles = read_jsonl(EXAMPLES / "articles.jsonl")
    corpus = Corpus(
        {row["article_id"]: analyse_article(row["title"], row["body"], segmenter) for row in articles}, {}, {}
    )
    for row in read_jsonl(EXAMPLES / "labels.jsonl"):
        if (comment := analyse_comment(row["text"], segmenter)).text:
            corpus.comments.setdefault(row["article_id"], []).append(comment)
            if labelled:
                corpus.labels.setdefault(row["article_id"], []).append(Example(comment, row["label"] == 1, row["kind"]))
    for article_id, comments in corpus.comments.items():
        corpus.openings[article_id] = [comment.text for comment in comments[:20]]
    return corpus


def create_tiny_task(encoder_directory, checkpoint_directory, recipe="default", base_model=None, **overrides):
    settings = {
        "encoder": str(encoder_directory),
        "topics": 8,
        "learning_rate": 1e-3,
        "archive_learning_rate": 1e-3,
        **overrides,
    }
    return TrainingTask(
        recipe,
        resolve_recipe(recipe, settings),
        Lexicon.from_user_word_lists(),
        "cpu",
        checkpoint_directory,
        base_model,
    )


def train_tiny_model(directory, encoder_directory, recipe="default", labelled=True, **overrides):
    directory.mkdir(parents=True, exist_ok=True)
    return train(
        load_sample_corpus(labelled),
        create_tiny_task(encoder_directory, directory.parent / "checkpoints", recipe, **overrides),
        directory,
    )
