"""dpo and grpo train as TRL's trainers do, and log the same figures."""

import copy

import datasets
import numpy as np
import peft
import pytest
import tokenizers
import torch
import transformers
import trl

from support import arrays, pytorch
from support.compare import TOLERANCE, assert_same_weights
from support.decoders import DECODERS
from support.families import begins_with
from support.preferences import CHAT_PROMPTS, NARROW, PAIRS, PROMPTS, STOPS, WIDE, dpo_run, grpo_run, judged
from support.samples import GPT2
from support.text import ADDED, CHATML, NAMES, TOKENS, chat

pytestmark = pytest.mark.filterwarnings("ignore")
datasets.disable_progress_bars()

EAGER = {"attn_implementation": "eager", "experts_implementation": "eager"}
LORA = {"r": 3, "lora_alpha": 6, "target_modules": ["q_proj", "down_proj"]}
TRAINING = {"optim": "sgd", "learning_rate": 0.05, "lr_scheduler_type": "constant", "max_steps": 4, "logging_steps": 1}
TRAINING |= {"use_cpu": True, "bf16": False, "report_to": [], "disable_tqdm": True, "save_strategy": "no"}
TRAINING |= {"gradient_checkpointing": False}
CHAT_PAIRS = [
    {"prompt": chat(pair["prompt"])["messages"]}
    | {side: chat("", pair[side])["messages"][1:] for side in ("chosen", "rejected")}
    for pair in PAIRS
]
DROPPING = GPT2 | {"vocab_size": len(NAMES), "resid_pdrop": 0.3, "attn_pdrop": 0.3}


def start(work, config):
    """A folder for us, and the same model and tokenizer for TRL."""
    letters = tokenizers.Tokenizer(tokenizers.models.BPE({token: i for i, token in enumerate(TOKENS)}, [("a", "b")]))
    letters.add_special_tokens(ADDED)
    letters.post_processor = begins_with(letters, "<s>")
    letters.decoder = tokenizers.decoders.Fuse()
    special = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "</s>"}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=letters, chat_template=CHATML, **special)
    tokenizer.save_pretrained(folder := work.path())
    pytorch.new_model(config).save_pretrained(folder)
    return {"model": {"path": str(folder)}, "tokenizer": None}, {
        "model": pytorch.load(folder, **EAGER),
        "processing_class": tokenizer,
    }


def assert_same_figures(ours, theirs, names, prefix=""):
    for name in names:
        wanted = [line[prefix + name] for line in theirs if prefix + "loss" in line]
        np.testing.assert_allclose([line[name] for line in ours], wanted, rtol=TOLERANCE, atol=2e-6, err_msg=name)


def trained_weights(trainer, folder):
    if not isinstance(trainer.model, peft.PeftModel):
        return pytorch.saved_weights(trainer.model, folder)
    trainer.model.save_pretrained(folder, selected_adapters=["default"])
    return arrays.load(folder / "adapter_model.safetensors")


DPO_FIGURES = ["loss", "entropy", "mean_token_accuracy", "rewards/margins", "rewards/accuracies"]
DPO_FIGURES += [f"{kind}/{side}" for kind in ("rewards", "logps", "logits") for side in ("chosen", "rejected")]


def widen_log_probabilities(module, inputs, outputs):
    """A reward is the difference of two large sums, and TRL would round each to fp32 first."""
    outputs.log_probs = outputs.log_probs.double()


def assert_trains_as_trl(work, ours, theirs, options, records):
    run = work.train(dpo_run(work, options, records, eval_steps=4, **ours) | {"batch_size": 4})
    arguments = trl.DPOConfig(
        str(work.path()),
        per_device_train_batch_size=4,
        per_device_eval_batch_size=len(records),
        train_sampling_strategy="sequential",
        **TRAINING | options,
    )
    data = datasets.Dataset.from_list(records)
    if not isinstance(theirs["model"], peft.PeftModel):  # TRL would load its own, with other attention
        theirs["ref_model"] = copy.deepcopy(theirs["model"])
    trainer = trl.DPOTrainer(args=arguments, train_dataset=data, eval_dataset=data, **theirs)
    for model in filter(None, [trainer.model, trainer.ref_model]):
        model.register_forward_hook(widen_log_probabilities)
    trainer.train()
    trainer.evaluate()
    assert_same_figures(run.lines(), trainer.state.log_history, [*DPO_FIGURES, "grad_norm"])
    assert_same_figures(run.lines("eval"), trainer.state.log_history, DPO_FIGURES, "eval_")
    assert_same_weights(run.weights(), trained_weights(trainer, work.path()))
    assert run.column("rewards/margins", "eval")[0] > 0.01


@pytest.mark.parametrize(
    ("config", "options", "records"),
    [
        (WIDE, {}, PAIRS),
        (WIDE | {"tie_word_embeddings": True}, {"loss_type": "ipo", "beta": 0.3}, CHAT_PAIRS),
        (DROPPING, {"loss_type": "hinge", "beta": 2}, PAIRS),
        (DECODERS["gemma2-wide"], {}, PAIRS),
        (DECODERS["bloom"] | {"vocab_size": len(NAMES)}, {}, PAIRS),
        (DECODERS["mixtral"] | {"vocab_size": len(NAMES)}, {}, PAIRS[:4]),  # one batch, since that loss depends on it
    ],
    ids=[
        "sigmoid",
        "ipo on chats",
        "hinge with dropout in the config",
        "a window and caps",
        "ALiBi",
        "a router's loss",
    ],
)
def test_dpo_trains_as_trls_trainer_does(work, config, options, records):
    assert_trains_as_trl(work, *start(work, config), options, records)


def test_the_reference_of_a_new_adapter_is_the_base(work):
    ours, theirs = start(work, WIDE)
    ours["hooks"] = [{"lora": LORA}]
    unmoved = work.train(dpo_run(work, max_steps=1, learning_rate=0, **ours)).output / "adapter"
    theirs["ref_model"] = copy.deepcopy(theirs["model"])
    theirs["model"] = peft.PeftModel.from_pretrained(theirs["model"], unmoved, is_trainable=True)
    assert_trains_as_trl(work, ours, theirs, {"beta": 1}, PAIRS)


def test_the_reference_of_an_adapter_that_is_passed_in_has_that_adapter(work):
    ours, theirs = start(work, WIDE)
    theirs["model"] = peft.get_peft_model(theirs["model"], peft.LoraConfig(**LORA))
    with torch.no_grad():
        for parameter in theirs["model"].parameters():
            parameter += parameter.requires_grad * 0.1 * torch.randn_like(parameter)
    theirs["model"].save_pretrained(adapter := work.path())
    assert_trains_as_trl(work, ours | {"hooks": [{"lora": {"path": str(adapter)}}]}, theirs, {"beta": 1}, PAIRS)


def judge(name, levels, abstain):
    def reward(completion_ids, **_):
        return [None if sum(ids) % levels == abstain else 0.1 * (1 + sum(ids) % levels) for ids in completion_ids]

    reward.__name__ = name
    return reward


GRPO_FIGURES = ["loss", "grad_norm", "reward", "reward_std"]
GRPO_FIGURES += [f"rewards/{name}/{figure}" for name in ("one", "other") for figure in ("mean", "std")]
GRPO_FIGURES += [f"completions/{figure}" for figure in ("mean_length", "min_length", "max_length", "clipped_ratio")]


@pytest.mark.parametrize(
    ("config", "options", "records", "levels"),
    [
        (NARROW, {}, PROMPTS, 2),
        (NARROW, {"loss_type": "grpo", "beta": 0.5, "temperature": 0.7}, CHAT_PROMPTS, 3),
        (NARROW, {"loss_type": "dr_grpo", "scale_rewards": "none", "reward_weights": [2, -0.5]}, PROMPTS, 2),
        (
            DECODERS["gemma2-wide"] | {"eos_token_id": [*STOPS, *range(200, 300)]},
            {"beta": 0.2, "temperature": 1.5, "mask_truncated_completions": True},
            PROMPTS,
            3,
        ),
    ],
    ids=["dapo", "grpo with beta", "dr_grpo with weights", "a wide, capped head with a temperature"],
)
def test_grpo_trains_as_trls_trainer_does_on_the_same_completions(work, config, options, records, levels):
    ours, theirs = start(work, config)
    file, records = work.path(".jsonl"), records[:6]
    rewards = {"one": {"levels": levels, "abstain": -1}, "other": {"levels": 2, "abstain": 0}}
    if levels == 3:  # so that some completions get no reward at all
        rewards["one"]["abstain"] = 1
    hooks = [{"judge": {"id": name} | how} for name, how in rewards.items()]
    hooks[0]["judge"]["file"] = str(file)
    run = work.train(
        grpo_run(work, options, records, hooks=hooks, batch_size=3, eval_dataset=None, eval_steps=None, **ours)
    )
    completions = judged(file)
    assert len({len(line["ids"]) for line in completions}) > 2
    assert levels == 3 or max(run.column("frac_reward_zero_std")) > 0

    class Replaying(trl.GRPOTrainer):
        def _generate_single_turn(self, prompt_ids, *_, **__):
            lines = [completions.pop(0) for _ in prompt_ids]
            assert [line["prompt"] for line in lines] == ["".join(NAMES[i] for i in ids) for ids in prompt_ids]
            return [line["ids"] for line in lines], None, None

    shape = {"num_generations": 3, "max_completion_length": 6, "per_device_train_batch_size": 9}
    arguments = trl.GRPOConfig(
        str(work.path()), shuffle_dataset=False, model_init_kwargs=dict(EAGER), **TRAINING | shape | options
    )
    functions = [judge(name, **how) for name, how in rewards.items()]
    trainer = Replaying(
        args=arguments, train_dataset=datasets.Dataset.from_list(records), reward_funcs=functions, **theirs
    )
    trainer.train()
    more = ["kl", "entropy"] if "beta" in options else ["frac_reward_zero_std"]
    assert_same_figures(run.lines(), trainer.state.log_history, GRPO_FIGURES + more)
    assert_same_weights(run.weights(), trained_weights(trainer, work.path()))
