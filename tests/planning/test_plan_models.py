"""Reading a model's config."""

import json

import pytest
from model_configs import COUNTED, LLAMA_8B, MIXTRAL, gpt, small

import tutti


def parameters(model):
    return tutti.plan("ddp=1", model=model)["parameters"]


@pytest.mark.parametrize("name", COUNTED)
def test_parameters_are_as_many_as_transformers_counts(name):
    config, count = COUNTED[name]
    assert parameters(config) == count


def test_a_file_a_folder_and_an_object_are_read_alike(tmp_path):
    class Config:
        def to_dict(self):
            return LLAMA_8B | {"dtype": object(), "id2label": {0: "no"}}

    text = json.dumps(LLAMA_8B | {"hidden_size": 4096.0, "_name_or_path": "modèle"}, indent=2, ensure_ascii=False)
    (tmp_path / "config.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    counts = {parameters(model) for model in (tmp_path, tmp_path / "config.json", str(tmp_path), Config())}
    assert counts == {COUNTED["llama 8b"][1]}


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model_type": "mamba", "architectures": ["MambaForCausalLM"]}, r'"mamba" \(MambaForCausalLM\).*llama'),
        ({"model_type": "mamba2", "time_step_limit": [-float("inf"), float("inf")]}, 'architecture "mamba2"'),
        (LLAMA_8B | {"hidden_size": float("nan")}, "hidden_size"),
        ({"hidden_size": 8}, '"model_type": it is missing'),
        (LLAMA_8B | {"model_type": [[]]}, "must be a name"),
        (LLAMA_8B | {"hidden_size": None}, '"hidden_size": it is missing'),
        (LLAMA_8B | {"hidden_size": "4096"}, 'whole number .* not "4096"'),
        (LLAMA_8B | {"num_hidden_layers": 0}, "num_hidden_layers"),
        (LLAMA_8B | {"num_hidden_layers": 2.5}, "not 2.5"),
        (LLAMA_8B | {"vocab_size": 1e30}, "from 1 to 16777216"),
        (LLAMA_8B | {"hidden_size": 2**24, "intermediate_size": 2**24}, "the limit is"),
        (LLAMA_8B | {"hidden_size": 8}, "exceed the width"),
        (LLAMA_8B | {"num_key_value_heads": 5}, "5 do not divide the 32"),
        (LLAMA_8B | {"tie_word_embeddings": "false"}, "true or false"),
        (MIXTRAL | {"num_experts_per_tok": 9}, "9 are more than the 8 experts"),
        (small("qwen3_moe", num_experts=8, mlp_only_layers=3), "must be a list"),
        (gpt(2, 100, 3), "3 do not divide"),
        (gpt(2, 96, 3, add_cross_attention=True), "only decoders"),
    ],
)
def test_a_bad_config_is_refused_with_its_cause(config, cause):
    with pytest.raises(tutti.InvalidArgument, match=cause):
        parameters(config)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot read .*config.json"),
        (b"", "not JSON"),
        (b'{\n"model_type": "llama",\n}', "line 3"),
        ("{\u201cmodel_type\u201d: 1}".encode(), "not JSON"),
        ("{}".encode("utf-16"), "as UTF-8"),
        (b"[" * 100_000 + b"]" * 100_000, "one JSON object"),
    ],
    ids=["missing", "empty", "comma", "quotes", "utf-16", "deep"],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "config.json").write_bytes(content)
    with pytest.raises(tutti.InvalidArgument, match=cause):
        parameters(tmp_path)


def test_the_name_of_a_model_on_a_hub_is_refused_with_what_to_do():
    with pytest.raises(tutti.InvalidArgument, match=r"meta-llama/Llama-3\.1-8B.*download its config\.json"):
        parameters("meta-llama/Llama-3.1-8B")
