"""Which of the keywords that reach an attention function can be left unread.

Models hand every keyword that they do not consume down to their attention. Most mean nothing there,
but an unknown one may change the result, so it is refused.
"""

from collections.abc import Mapping
from typing import Any


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# What to compute or return elsewhere in the model.
_SWITCHES = _names("""
    always_partition deterministic interpolate_pos_encoding logits_to_keep next_sequence_length
    num_items_in_batch output_hidden_states output_hidden_states_before_downsampling
    output_router_logits return_dict return_shared_kv_states use_cache
""")

# Inputs of other layers, or ones that have already gone into the queries, keys and values.
_OTHER_INPUTS = _names("""
    cache_offset cache_position cycle_offset decoder_input_ids decoder_inputs_embeds
    decoder_position_ids encoder_attention_mask encoder_hidden_states grid_thw image_grid_thw
    image_sizes input_ids inputs_embeds labels mm_token_type_ids moshi_delay_pattern_mask
    position_embeddings position_ids residue_index second_per_grid_ts seq_idx shift_labels t_cond
    timestep_embeds token_type_ids user_delay_pattern_mask video_grid_thw
""")

# For kernels that take no mask, these repeat what it says: a window, packed sequences.
_IN_THE_MASK = _names("""
    cu_seq_lens_k cu_seq_lens_q cu_seqlens max_length_k max_length_q max_seqlen sliding_window
""")

_HARMLESS = _SWITCHES | _OTHER_INPUTS
_REASONS = {
    "sinks": "its sinks are one for each head, not for each token",
} | dict.fromkeys(_IN_THE_MASK, "it needs an attention mask that says the same")


def check_keywords(keywords: Mapping[str, Any], mask_says_all: bool) -> None:
    for name, value in keywords.items():
        if value is None or name in _HARMLESS or (mask_says_all and name in _IN_THE_MASK):
            continue
        reason = _REASONS.get(name, "it does not know what that would change")
        raise ValueError(f"Fovea's adapter does not support {name}: {reason}. Use sdpa or eager")
