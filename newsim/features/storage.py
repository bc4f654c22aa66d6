"""Saving and loading of the featurizer in a model directory."""

import json
from pathlib import Path

from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

from newsim.artifact.directory import TOKENIZER, TOPICS, WORDS, ModelArtifact
from newsim.features.featurizer import PairFeaturizer
from newsim.text.segmentation import Lexicon, get_segmenter
from newsim.text.topics import TopicModel


def save_featurizer(featurizer: PairFeaturizer, directory: Path) -> None:
    topics, lexicon = featurizer.topic_model, featurizer.segmenter.lexicon
    featurizer.tokenizer.save(str(directory / TOKENIZER))
    save_file({"word_weights": topics.word_weights, "alpha": topics.alpha}, directory / TOPICS)
    words = {"dictionary": lexicon.dictionary, "stop_words": lexicon.stop_words, "topic_vocabulary": topics.vocabulary}
    (directory / WORDS).write_text(json.dumps(words, ensure_ascii=False), "utf-8")


def _load_words(artifact: ModelArtifact) -> tuple[Lexicon, TopicModel]:
    words = json.loads(artifact.get_path(WORDS).read_bytes())
    lexicon = Lexicon(tuple(words["dictionary"]), tuple(words["stop_words"]))
    return lexicon, TopicModel(words["topic_vocabulary"], **load_file(artifact.get_path(TOPICS)))


def load_lexicon(artifact: ModelArtifact) -> Lexicon:
    return _load_words(artifact)[0]


def load_topic_model(artifact: ModelArtifact) -> TopicModel:
    return _load_words(artifact)[1]


def load_featurizer(artifact: ModelArtifact) -> PairFeaturizer:
    tokenizer = Tokenizer.from_file(str(artifact.get_path(TOKENIZER)))
    lexicon, topic_model = _load_words(artifact)
    return PairFeaturizer(artifact.manifest.inputs, tokenizer, get_segmenter(lexicon), topic_model)
