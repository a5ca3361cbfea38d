"""Rename tables from other people's tensor names to ours.

A table is a list of (pattern, replacement); every rule is applied, in order. Each table covers the
original naming and diffusers', and a name that none of them knows fails the strict check after it.
"""

import re
from collections.abc import Callable
from itertools import product, takewhile

Rules = list[tuple[str, str | Callable[[re.Match[str]], str]]]

SLOTS = 3  # the original UNet numbers its blocks straight through, three to a level

ATTENTION: Rules = [
    (r"\.(to_q|q_proj|q)\.", ".query."),
    (r"\.(to_k|k_proj|k)\.", ".key."),
    (r"\.(to_v|v_proj|v)\.", ".value."),
    (r"\.(to_out\.0|out_proj|proj_attn)\.", ".out."),
]

VAE: Rules = [
    (r"^quant_conv", "encoder.mix"),
    (r"^post_quant_conv", "decoder.mix"),
    (r"\.up\.(\d)", lambda m: f".levels.{3 - int(m[1])}"),
    (r"\.(down|down_blocks|up_blocks)\.", ".levels."),
    (r"\.(mid\.block_1|mid_block\.resnets\.0)", ".middle.0"),
    (r"\.(mid\.block_2|mid_block\.resnets\.1)", ".middle.2"),
    (r"\.(mid\.attn_1|mid_block\.attentions\.0)\.(group_)?norm", ".middle.1.norm"),
    (r"\.(mid\.attn_1|mid_block\.attentions\.0)", ".middle.1.attention"),
    (r"\.(block|resnets)\.", "."),
    (r"\.(down|up)sample(rs\.0)?\.conv", ".resize"),
    (r"(nin|conv)_shortcut", "skip"),
    (r"conv_norm_out", "norm_out"),
    (r"\.proj_out\.", ".out."),
    *ATTENTION,
]

LAYOUT: Rules = [
    (r"^downsample_net\.layers", "layout.hint"),
    (r"^position_net\.pos_embedding", "layout.position"),
    (r"^position_net\.null_feature", "layout.null_token"),
    (r"^position_net\.in_conv", "layout.to_rgb"),
    (r"^position_net\.linears", "layout.mlp"),
    (r"^position_net\.convnext_tiny_backbone", "layout.convnext"),
    (r"convnext\.stages\.(\d)", r"convnext.stages.\1.blocks"),
    (r"downsample_layers\.0", "stem"),
    (r"downsample_layers\.(\d)", r"stages.\1.downsample"),
    (r"dwconv", "conv_dw"),
    (r"pwconv", "mlp.fc"),
]

UNET: Rules = [
    # Where a block stands, in the original naming.
    (r"^time_embed\.", "time_mlp."),
    (r"^input_blocks\.0\.0", "conv_in"),
    (r"^input_blocks\.(\d+)", lambda m: f"down.{int(m[1]) - 1}"),
    (r"^output_blocks", "up"),
    (r"^middle_block\.2", "middle.1.0"),
    (r"^middle_block\.([01])\.(?=[a-z])", r"middle.0.\1."),
    (r"^(down\.\d+)\.0\.op", r"\1"),
    (r"^(up\.\d+)\.[12]\.conv\.", r"\1.upsample."),
    (r"^((down|middle|up)\.\d+)\.0\.", r"\1.res."),
    (r"^((down|middle|up)\.\d+)\.1\.", r"\1.transformer."),
    (r"^out\.0", "norm_out"),
    (r"^out\.2", "conv_out"),
    # The same, in diffusers' naming.
    (r"^time_embedding\.linear_(\d)", lambda m: f"time_mlp.{2 * int(m[1]) - 2}"),
    (r"^down_blocks\.(\d)\.downsamplers\.0\.conv", lambda m: f"down.{SLOTS * int(m[1]) + 2}"),
    (r"^up_blocks\.(\d)\.upsamplers\.0\.conv", lambda m: f"up.{SLOTS * int(m[1]) + 2}.upsample"),
    (
        r"^(down|up)_blocks\.(\d)\.(\w+)\.(\d)",
        lambda m: f"{m[1]}.{SLOTS * int(m[2]) + int(m[4])}.{m[3]}",
    ),
    (r"^mid_block\.(\w+)\.(\d)", r"middle.\2.\1"),
    (r"\.resnets\.", ".res."),
    (r"\.attentions\.", ".transformer."),
    (r"^conv_norm_out", "norm_out"),
    # Inside a residual block.
    (r"in_layers\.0", "norm1"),
    (r"in_layers\.2", "conv1"),
    (r"out_layers\.0", "norm2"),
    (r"out_layers\.3", "conv2"),
    (r"emb_layers\.1|time_emb_proj", "time"),
    (r"skip_connection|conv_shortcut", "skip"),
    # Inside a transformer.
    (r"transformer_blocks\.0\.", ""),
    (r"transformer\.norm1", "transformer.self_norm"),
    (r"transformer\.attn1", "transformer.self_attention"),
    (r"transformer\.norm2", "transformer.text_norm"),
    (r"transformer\.attn2", "transformer.text_attention"),
    (r"transformer\.norm3|(?<=fuser\.)norm2", lambda m: m[0][:-5] + "feed_norm"),
    (r"fuser\.norm1", "fuser.norm"),
    (r"fuser\.attn", "fuser.attention"),
    (r"alpha_attn", "gate"),
    (r"alpha_dense", "feed_gate"),
    (r"fuser", "gated"),
    (r"proj_sem", "layout_proj"),
    (r"ff\.net\.0\.proj", "feed_forward.hidden"),
    (r"ff\.net\.2", "feed_forward.out"),
    *ATTENTION,
    *LAYOUT,
    (r"^(?!layout\.)", "unet."),
]

TEXT: Rules = [
    (r"^text_model\.", ""),
    (r"^embeddings\.token_embedding", "tokens"),
    (r"^embeddings\.position_embedding", "positions"),
    (r"^encoder\.", ""),
    (r"^final_layer_norm", "norm_out"),
    (r"layer_norm", "norm"),
    (r"self_attn", "attention"),
    (r"mlp\.fc1", "hidden"),
    (r"mlp\.fc2", "out"),
    *ATTENTION,
]

# Not weights: token positions, EMA copies (the plain weights are the released model) and schedules.
IGNORED = re.compile(
    r"(.*\.)?position_ids|model_ema\..*|betas|logvar"
    r"|(alphas_cumprod|sqrt_|log_one_minus_|posterior_)\w*"
)


def rename(name: str, rules: Rules) -> str:
    for pattern, replacement in rules:
        name = re.sub(pattern, replacement, name)
    return name


def their_name(missing: str, present: dict[str, str], rules: Rules) -> str:
    """What the file would call a tensor that it lacks, or else our name for it.

    `present` maps our names to theirs. The rules run one way only, so this splices the start of a
    neighbour's name to the end of a namesake's until the rules give `missing`.
    """

    def closest(step: int) -> list[list[str]]:
        def shared(name: str) -> int:
            same = map(str.__eq__, name[::step], missing[::step], strict=False)
            return len(list(takewhile(bool, same)))

        return [present[name].split(".") for name in sorted(present, key=shared)[::-1][:8]]

    for start, end in product(closest(1), closest(-1)):
        for keep, take in product(range(len(start) + 1), range(len(end))):
            candidate = ".".join(start[:keep] + end[take:])
            if keep and rename(candidate, rules) == missing:
                return candidate
    return missing
