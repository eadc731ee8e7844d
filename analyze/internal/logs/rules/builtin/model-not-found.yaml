id: model-not-found
summary: the model's name is not served, or its path or repository does not exist
secondary: true
transient: true
signs:
  - says: the server has no model of that name
    any: [does not exist, not found]
    pattern: '(?i)\bmodel:? ?([`''"\\]+[^`''"]*[`''"\\]+|[\w.:-]*[/\d-][\w./:-]*)? ?(is |was )?(does not exist|not
      found)'
    unless: [using default, chat template, tokenizer]
  - says: the server has no model of that name
    any: [Request for unknown model, does not exist * type NotFoundError, code model_not_found, ModelNotFoundError]
  - says: there is no model at that path or repository
    any:
      - is not a local folder and is not a valid model identifier
      - RepositoryNotFoundError
      - Repository Not Found for url
      - Repo id must be in the form
      - Repo id must use alphanumeric chars
      - Incorrect path_or_model_id
      - Invalid repository ID or local directory specified
      - does not appear to have a file named config.json
      - Can't load the configuration of
      - No supported config format found
      - Cannot find any model weights
      - model path * does not exist
      - model path * not exists
      - modelWeightPath * not exist
      - modelWeightPath * invalid
      - The request model * does not exist
      - failed to open GGUF file * No such file
      - 模型不存在
      - does not appear to have a file named * model.safetensors
      - does not appear to have a file named pytorch_model.bin
      - no file named pytorch_model.bin
      - Could not detect config format for no config file found
      - RevisionNotFoundError
      - Model path * is not a valid
      - Model directory * does not exist
      - NotExistError * model
      - weight path * not exist
      - Cannot find an appropriate cached snapshot folder
      - try pulling it first
      - Invalid model name passed in
    unless: [Error retrieving safetensors, tokenizer_config]
  - says: there is no model at that path or repository
    any: [FileNotFoundError * No such file or directory]
    pattern: '/config\.json|\.(safetensors|gguf)\b|/(models?|weights)(/[\w-]+)?/([\w-]|\.\d)+/?\W*$'
  - suggests: true
    says: the model is not on this host, and the hub could not be asked
    any: [LocalEntryNotFoundError, couldn't find * in the cached files]
facts:
  - any: [served_model_name]
    pattern: 'served_model_name\W+(?P<name>[\w./:-]+)'
    says: the server's name for its model is {name}
explains: [server-unreachable, requests-failed, unreadable-reply, engine-died, dataset-advice]
advice:
  all: >-
    A request must name the model exactly as `curl HOST:PORT/v1/models` lists it. A path must exist inside the
    container, on every host; one that does not is taken for a repository's name. A private repository needs HF_TOKEN.
  vllm: The name is --served-model-name, which a benchmark needs too.
  sglang: The settings are --model-path and --served-model-name.
  mindie: The settings are modelName and modelWeightPath in config.json.
  dynamo: The frontend lists a model only while a worker for it is registered.
examples:
  - '{"error":{"message":"The model `small` does not exist.","code":404}}'
  - "OSError: acme/small is not a local folder and is not a valid model identifier"
not_examples:
  - "Using default MoE config. Config file not found at /models/moe.json"
  - "WARNING 03-02 09:00:00 [config.py:9] generation config of the model was checked; adapter not found"
