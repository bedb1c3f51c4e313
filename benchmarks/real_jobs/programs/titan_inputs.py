"""Writes a tokenizer and a data set of random words for torchtitan, whose wheel has neither."""

import json
import random
from pathlib import Path

from tokenizers import Tokenizer, models, pre_tokenizers

words = [f"w{number}" for number in range(2000)]
tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, unk_token=words[0]))
tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
Path("tokenizer").mkdir()
tokenizer.save("tokenizer/tokenizer.json")

choose = random.Random(0).choices
Path("texts").mkdir()
Path("texts/data.json").write_text("\n".join(json.dumps({"text": " ".join(choose(words, k=100))}) for _ in range(200)))
