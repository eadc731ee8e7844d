id: context-too-long
summary: a request is longer than the context that the server allows
signs:
  - any:
      - is longer than the maximum model length
      - is too long and exceeds limit of
      - is too long to fit into the model
      - max_completion_tokens is too large
      - model's context length is only
      - is longer than the model's context length
      - exceeds the model's maximum context length
      - exceeds model's maximum context length
      - Input length * exceeds the maximum allowed length
      - longer than the KV cache pool size or the max context length
      - context_length_exceeded
      - ContextWindowExceededError
      - exceed the context of
      - exceeds the available context size
      - Prompt length * exceeds maximum input length
      - should not exceed max_num_tokens
      - should not exceed max_seq_len
      - default_max_tokens * must be greater than
      - maximum input ids length cannot be greater than
      - input ids length * exceeds
      - inputs tokens max_new_tokens must be
      - inputs must have less than * tokens
      - cannot be greater than max_model_len
      - model's maximum context length is
      - is longer than the model context length
      - exceeds the context length
      - exceeds the context window
      - exceed context window
      - Input is too long * tokens
      - prompt is too long * tokens
      - Multimodal prompt is too long
      - exceeds the maximum sequence length * max_seq_len
      - exceeds max_seq_len
      - exceeds the max_model_len
      - Requested token count exceeds
      - Total length * exceeds * session_len
      - input length * exceeds * maxInputTokenLen
      - prompt length * exceeds max_num_tokens
    unless: [Truncating, will be truncated]
  - any: [max_tokens must be at least]
    pattern: 'got -\d'
facts:
  - any: [maximum context length is]
    pattern: 'length is (?P<limit>\d+) tokens.*requested (?P<asked>\d+) tokens'
    says: it asked for {asked} tokens, and the limit is {limit}
explains: [requests-failed, unreadable-reply, dataset-advice]
advice:
  all: >-
    The prompt, its chat template and max_tokens must fit together, and a benchmark's random prompts often come out
    longer than asked. Shorten one, or raise the limit.
  vllm: The limit is --max-model-len.
  sglang: >-
    The limit is --context-length, or the KV cache's size if that is less. --allow-auto-truncate cuts long prompts.
  trtllm: The limits are max_seq_len and max_input_len, and max_num_tokens without chunked prefill.
  mindie: The limits are maxSeqLen, maxInputTokenLen and maxPrefillTokens in config.json.
  llamacpp: The limit is --ctx-size, which the --parallel slots share.
examples:
  - "ValueError: The input (9000 tokens) is longer than the model's context length (8192 tokens)."
  - "[TensorRT-LLM][ERROR] Prompt length (9000) exceeds maximum input length (8192)."
not_examples:
  - "Token indices sequence length is longer than the specified maximum sequence length for this model (9000 > 4096)."
  - "ValueError: User-specified max_model_len (9000) is greater than the derived max_model_len (4096)."
