"""The comment kinds, which are the network's output classes, and the verdicts that users see."""

RELEVANT = "relevant"
OFF_TOPIC = "off_topic"
EMPTY = "empty"
NO_ARTICLE = "no_article"

SPECIFIC = "specific"
GENERAL = "general"
# A class of the network that only synthetic examples train. Labels call an advert off_topic.
ADVERT = "advert"

RELEVANT_KINDS = (SPECIFIC, GENERAL)
KINDS = (SPECIFIC, GENERAL, OFF_TOPIC, EMPTY)
