openapi: 3.1.0
info:
  title: tensord
  version: 0.1.0
  description: |
    Three protocols over the same models and scopes: `/api/v1`, the Open Inference Protocol of KServe and Triton
    (`/v2`), and TensorFlow Serving's REST API (`/v1`).

    Bodies are read as JSON whatever their Content-Type, and may be compressed with gzip or deflate. Floats may be the
    bare tokens `NaN`, `Infinity` and `-Infinity`, both ways. Integers are exact over all of int64 and uint64.

    With the header `Inference-Header-Content-Length`, a body is that many bytes of JSON and then raw little-endian
    tensors, one for each that has `parameters.binary_data_size` in place of `data`.

    To a key with the role `run` and to an anonymous caller, models are sealed: only declared inputs and outputs, and
    the variables that are state, can be reached. Gradients, training, partial runs, graphs and export need `write`.
security: [{bearer: []}, {apiKey: []}, {}]
tags:
  - {name: Models, description: "Uploading, describing and running models"}
  - {name: Training, description: "Gradients, and training a scope's own copy of some weights"}
  - {name: Partial runs, description: A run that is kept on the server and advanced piece by piece}
  - {name: Scopes, description: "A tree of variables, in which each client has its own state over shared weights"}
  - {name: v2, description: "The Open Inference Protocol, with Triton's extensions"}
  - {name: TF Serving, description: TensorFlow Serving's REST API}
  - {name: Server, description: "Metrics, the console and this description"}

components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
    apiKey: {type: apiKey, in: header, name: X-API-Key}

  parameters:
    model: &model {name: model, in: path, required: true, schema: {type: string}, example: iris}
    version: &version {name: version, in: path, required: true, schema: {type: integer, minimum: 0}, example: 1}
    label: &label {name: label, in: path, required: true, schema: {type: string}, example: stable}
    scope: &scope
      {name: scope, in: path, required: true, schema: {type: string}, example: acme, description: Up to 256 bytes}
    partialRun: &partialRun {name: id, in: path, required: true, schema: {type: string}}
    inScope: &inScope
      name: X-Scope
      in: header
      description: The percent-encoded id of the scope whose variables the run sees and assigns
      schema: {type: string}
      example: acme
    ifMatch: &ifMatch
      {name: If-Match, in: header, schema: {type: string}, description: Fail with 412 unless the scope has this ETag}
    once: &once
      {name: Idempotency-Key, in: header, schema: {type: string}, description: A retry gets the first reply again}
    after: &after {name: after, in: query, schema: {type: string}, description: The `next` of the page before}
    limit: &limit {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 10000, default: 100}}
    ofModel: &ofModel
      {name: model, in: query, schema: {type: string}, description: "One model's variables, without its prefix"}

  schemas:
    Error:
      type: object
      required: [error]
      properties:
        error: {type: string, description: "What went wrong, where, and what to do"}
        code: {type: string, examples: [not_found]}
    Names: &Names {type: array, items: {type: string}}
    Shape: &Shape {type: array, maxItems: 10, items: {type: integer, minimum: 0}}
    Dtype:
      enum: [float16, bfloat16, float32, float64, int8, int16, int32, int64, uint8, uint16, uint32, uint64, bool, string]
    Bytes: {type: object, required: [b64], properties: {b64: {type: string, contentEncoding: base64}}}
    Elements:
      description: An element, or nested arrays of them
      anyOf:
        - {type: [number, boolean, string, array]}
        - $ref: "#/components/schemas/Bytes"
    Tensor:
      type: object
      properties: &tensor
        dtype: {$ref: "#/components/schemas/Dtype"}
        shape: *Shape
        data: {$ref: "#/components/schemas/Elements"}
        parameters: {type: object, properties: {binary_data_size: {type: integer, minimum: 0}}}
    Value:
      description: Elements that take their dtype from the graph, or a tensor whose `data` is flat or nested
      anyOf: [{$ref: "#/components/schemas/Elements"}, {$ref: "#/components/schemas/Tensor"}]
    Feeds: &Feeds
      type: object
      description: Inputs, or inner values at which the graph is cut
      additionalProperties: {$ref: "#/components/schemas/Value"}
    Results: &Results
      type: object
      additionalProperties: {$ref: "#/components/schemas/Tensor", required: [dtype, shape]}
    Terms:
      type: object
      properties: &terms
        signature: {type: string, description: The one whose names and outputs apply}
        timeout: &timeout {type: integer, minimum: 0, description: Microseconds of queueing plus running}
        parameters: &binaryReply {type: object, properties: {binary_data_output: {type: boolean}, timeout: *timeout}}
    Port:
      type: object
      required: [name, dtype, shape]
      properties:
        name: {type: [string, "null"]}
        dtype: {type: string}
        shape:
          description: A size is a number, a name, or null where it is open. A shape of unknown rank is null.
          type: [array, "null"]
          items: {type: [integer, string, "null"]}
        optional: {type: boolean}
    Signature:
      type: object
      required: [inputs, outputs]
      properties: &signature
        inputs: &ports {type: array, items: {$ref: "#/components/schemas/Port"}}
        outputs: *ports
    Model:
      type: object
      required: [name, version, format, hash, inputs, outputs, signatures, variables]
      properties:
        <<: *signature
        name: {type: string}
        version: {type: integer}
        format: &format {enum: [onnx, json, graphdef, saved_model, tfjs]}
        hash: {type: string, description: Of all the bytes that it was loaded from}
        nodes: {type: integer}
        sealed: {type: boolean, description: "In place of `nodes`, where `variables` has only the state"}
        compiles: {type: integer, description: How many plans have been compiled for it}
        signatures: {type: object, additionalProperties: {$ref: "#/components/schemas/Signature"}}
        variables:
          type: array
          items:
            $ref: "#/components/schemas/Port"
            properties:
              kind: {enum: [weight, mutable, state]}
              trainable: {type: boolean}
              frozen: {type: boolean, description: "It decides shapes, so no scope can override it"}
              collections: *Names
    Graph:
      type: object
      required: [nodes]
      properties:
        nodes:
          type: array
          items:
            type: object
            required: [id, op, origin, inputs, after, outputs, subgraphs]
            properties:
              id: {type: integer}
              op: {type: string}
              origin: &origin {type: [string, "null"], description: Which node of the file it comes from}
              variable: {type: string}
              inputs: &ids {type: array, items: {type: integer}}
              after: *ids
              outputs: *ports
              subgraphs: {type: array, items: {$ref: "#/components/schemas/Graph"}}
    ScopeSettings:
      type: object
      properties: &scopeSettings
        parent: {type: [string, "null"]}
        durable: {type: boolean, default: true}
        ttl_seconds: &ttl {type: [number, "null"], exclusiveMinimum: 0}
    Scope:
      type: object
      required: [id, version, parent, durable, bytes]
      properties:
        <<: *scopeSettings
        id: {type: string}
        version: {type: integer, description: Also its ETag}
        expires_at: {type: [number, "null"], description: Seconds since 1970}
        bytes: {type: integer}
        variables: {<<: *Names, description: Those that it holds itself; not in lists}
    V2Tensor:
      type: object
      required: [name, datatype, shape]
      properties:
        name: {type: string}
        datatype: {enum: [BOOL, UINT8, UINT16, UINT32, UINT64, INT8, INT16, INT32, INT64, FP16, BF16, FP32, FP64, BYTES]}
        shape: {type: array, items: {type: integer}}
        data: {$ref: "#/components/schemas/Elements"}
        parameters: {type: object}
    V2Tensors: &V2Tensors {type: array, items: {$ref: "#/components/schemas/V2Tensor"}}

  responses:
    Error: &error
      description: An error. After 429 and 503 a retry may help.
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    Done: &done {description: Done, content: {application/json: {schema: {type: object}}}}
    Model: &described
      {description: The model, content: {application/json: {schema: {$ref: "#/components/schemas/Model"}}}}
    Scope: &aScope
      {description: The scope, content: {application/json: {schema: {$ref: "#/components/schemas/Scope"}}}}
    Changed: &changed
      description: The scope's new version, once the change is stored
      content:
        application/json:
          schema: {type: object, required: [id, version], properties: {id: {type: string}, version: {type: integer}}}
    Scopes: &page
      description: A page of scopes
      content:
        application/json:
          schema:
            type: object
            required: [scopes, next]
            properties:
              scopes: {type: array, items: {$ref: "#/components/schemas/Scope"}}
              next: {type: [string, "null"]}
    Advanced: &advanced
      description: The values that the call added
      content: {application/json: {schema: {type: object, required: [done], properties: {done: *Names}}}}

paths:
  /api/v1/models:
    get:
      tags: [Models]
      summary: List the versions of all models
      responses:
        default: *error
        "200":
          description: The versions, with the reason for any that is unavailable
          content:
            application/json:
              schema:
                type: object
                required: [models]
                properties:
                  models:
                    type: array
                    items:
                      type: object
                      required: [name, state, uploaded]
                      properties:
                        name: {type: string}
                        version: {type: integer}
                        state: {enum: [ready, loading, unavailable]}
                        reason: {type: string}
                        format: *format
                        uploaded: {type: boolean}
  /api/v1/models/{model}:
    parameters: [*model]
    get: &describe {tags: [Models], summary: Describe a model, responses: {"200": *described, default: *error}}
    put:
      tags: [Models]
      summary: Upload a JSON graph, an ONNX model or a GraphDef as a new version
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [nodes]
              properties:
                nodes:
                  type: array
                  items: {type: object, properties: {name: {type: string}, op: {type: string}, inputs: {type: array}}}
                outputs: {type: [array, object]}
            example: {nodes: [{name: x, op: Input}, {name: "y", op: Relu, inputs: [x]}], outputs: ["y"]}
          application/octet-stream: &bytes {schema: {type: string, format: binary}}
      responses: {"200": *described, default: *error}
    delete: {tags: [Models], summary: Remove an uploaded model, responses: {"200": *done, default: *error}}
  /api/v1/models/{model}/graph:
    parameters: [*model]
    get: &graph
      tags: [Models]
      summary: List a model's nodes, before any optimisation
      responses:
        "200": {description: The graph, content: {application/json: {schema: {$ref: "#/components/schemas/Graph"}}}}
        default: *error
  /api/v1/models/{model}/run:
    parameters: [*model]
    post: &run
      tags: [Models]
      summary: Compute any values from any others
      parameters: &runHeaders [*inScope, *ifMatch, *once]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                <<: *terms
                feeds: *Feeds
                fetches: {<<: *Names, description: "By default, the model's outputs"}
                targets: {<<: *Names, description: Computed for their effects alone}
                profile: {type: boolean, description: Time each step}
            example: {feeds: &flower {measurements: [[5.1, 3.5, 1.4, 0.2]]}, profile: true}
      responses:
        default: *error
        "200": &outputs
          description: The values, under the names by which they were asked for
          content:
            application/octet-stream: *bytes
            application/json:
              schema:
                type: object
                required: [outputs]
                properties:
                  outputs: *Results
                  steps:
                    type: array
                    items:
                      type: object
                      properties:
                        {op: {type: string}, origin: *origin, calls: {type: integer}, microseconds: {type: number}}

  /api/v1/models/{model}/gradients:
    parameters: [*model]
    post: &gradients
      tags: [Training]
      summary: Differentiate a value with respect to inputs and variables
      parameters: [*inScope]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                <<: *terms
                feeds: *Feeds
                of: {type: string, description: "By default, the only output"}
                wrt: *Names
                seed: {$ref: "#/components/schemas/Value", description: The gradient of `of` itself}
                fetches: *Names
            example: {feeds: *flower, of: probabilities, seed: [[1, 0, 0]], wrt: [measurements]}
      responses:
        default: *error
        "200":
          description: The gradients
          content:
            application/octet-stream: *bytes
            application/json:
              schema: {type: object, required: [gradients], properties: {outputs: *Results, gradients: *Results}}
  /api/v1/models/{model}/train:
    parameters: [*model]
    post: &train
      tags: [Training]
      summary: Take optimiser steps on a scope's own copy of some variables
      parameters: *runHeaders
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [loss]
              additionalProperties: false
              properties:
                <<: *terms
                feeds: *Feeds
                loss:
                  anyOf:
                    - {type: string, description: The name of a value}
                    - type: object
                      required: [kind, labels]
                      properties:
                        kind: {enum: [cross_entropy, binary_cross_entropy, squared_error]}
                        output: {type: string}
                        labels: {$ref: "#/components/schemas/Value"}
                        ignore_index: {type: integer}
                variables: {<<: *Names, description: Names or patterns; by default all that are trainable}
                optimizer:
                  type: object
                  properties:
                    kind: {enum: [sgd, adam, adamw]}
                    learning_rate: &rate {type: number, minimum: 0}
                    weight_decay: *rate
                    clip_norm: *rate
                    clip_value: *rate
                    sparse: {type: boolean}
                    momentum: *rate
                    nesterov: {type: boolean}
                    betas: {type: array, minItems: 2, maxItems: 2, items: *rate}
                    eps: *rate
                steps: {type: integer, minimum: 1, default: 1}
                fetches: *Names
                targets: *Names
            example: {feeds: *flower, loss: {kind: squared_error, output: probabilities, labels: [[0, 1, 0]]}, steps: 2}
      responses:
        default: *error
        "200":
          description: The loss before the last step, and with several steps before each
          content:
            application/octet-stream: *bytes
            application/json:
              schema:
                type: object
                required: [loss]
                properties: {loss: {type: number}, losses: {type: array, items: {type: number}}, outputs: *Results}
  /api/v1/models/{model}/export:
    parameters: [*model]
    get: &export
      tags: [Training]
      summary: Download the model as ONNX, with a scope's weights
      parameters: [*inScope]
      responses: {"200": &file {description: The file, content: {application/octet-stream: *bytes}}, default: *error}

  /api/v1/models/{model}/partial-runs:
    parameters: [*model]
    post: &startPartial
      tags: [Partial runs]
      summary: Start a partial run
      parameters: [*inScope]
      requestBody:
        content:
          application/json:
            schema: {type: object, properties: {fetches: *Names, ttl_seconds: *ttl, signature: {type: string}}}
            example: {fetches: [species]}
      responses:
        default: *error
        "200":
          description: Its id, and its nodes in an order in which they can be stepped
          content:
            application/json:
              schema:
                type: object
                required: [id, order]
                properties: {id: {type: string}, order: *Names, ttl_seconds: {type: number}}
  /api/v1/partial-runs/{id}:
    parameters: [*partialRun]
    delete: {tags: [Partial runs], summary: End a partial run, responses: {"200": *done, default: *error}}
  /api/v1/partial-runs/{id}/feed:
    parameters: [*partialRun]
    post:
      tags: [Partial runs]
      summary: Give it values
      requestBody:
        required: true
        content:
          application/json: {schema: {type: object, required: [feeds], properties: {feeds: *Feeds}}, example: {feeds: *flower}}
      responses: {"200": *advanced, default: *error}
  /api/v1/partial-runs/{id}/step:
    parameters: [*partialRun]
    post:
      tags: [Partial runs]
      summary: Compute one node, whose precursors are done
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, required: [node], properties: {node: {type: string}, timeout: *timeout}}
      responses: {"200": *advanced, default: *error}
  /api/v1/partial-runs/{id}/compute:
    parameters: [*partialRun]
    post:
      tags: [Partial runs]
      summary: Compute whatever some values still need
      requestBody:
        content: {application/json: {schema: {type: object, properties: {fetches: *Names, timeout: *timeout}}}}
      responses: {"200": *advanced, default: *error}
  /api/v1/partial-runs/{id}/take:
    parameters: [*partialRun]
    post:
      tags: [Partial runs]
      summary: Take values out
      requestBody:
        content: {application/json: {schema: {type: object, properties: {fetches: *Names, parameters: *binaryReply}}}}
      responses: {"200": *outputs, default: *error}
  /api/v1/partial-runs/{id}/reset:
    parameters: [*partialRun]
    post: {tags: [Partial runs], summary: Forget all its values, responses: {"200": *done, default: *error}}

  /api/v1/scopes:
    get:
      tags: [Scopes]
      summary: List scopes
      parameters: [{name: parent, in: query, schema: {type: string}}, *after, *limit]
      responses: {"200": *page, default: *error}
    post:
      tags: [Scopes]
      summary: Make a scope with an id that cannot be guessed
      requestBody: &settings {content: {application/json: {schema: {$ref: "#/components/schemas/ScopeSettings"}}}}
      responses: &givesScope {"200": *aScope, default: *error}
  /api/v1/scopes/{scope}:
    parameters: [*scope]
    get: {tags: [Scopes], summary: Describe a scope, responses: *givesScope}
    put:
      tags: [Scopes]
      summary: Make a scope, unless it exists with the same settings
      requestBody: *settings
      responses: *givesScope
    delete:
      tags: [Scopes]
      summary: Delete a scope and all below it
      parameters: [*ifMatch]
      responses: {"200": *done, default: *error}
  /api/v1/scopes/{scope}/children:
    parameters: [*scope]
    get:
      {tags: [Scopes], summary: List its children, parameters: [*after, *limit], responses: {"200": *page, default: *error}}
    delete:
      <<: &change {tags: [Scopes], parameters: [*ifMatch, *once], responses: {"200": *changed, default: *error}}
      summary: Delete all below it
  /api/v1/scopes/{scope}/variables/{name}:
    parameters:
      - *scope
      - name: name
        in: path
        required: true
        description: A model's name, a slash and the name in its graph. Any other name is free storage.
        schema: {type: string}
        example: iris/output.bias
    get:
      tags: [Scopes]
      summary: Read a variable, as inherited
      responses:
        default: *error
        "200":
          description: Its value
          content:
            application/json:
              schema:
                type: object
                required: [dtype, shape, data, scope]
                properties:
                  <<: *tensor
                  scope: {type: [string, "null"], description: "The one that holds it, or null for the model's own"}
    put:
      <<: *change
      summary: Set a variable in this scope
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Value"}, example: [0, 0, 1]}}
    delete: {<<: *change, summary: "Erase a variable, uncovering the parent's"}
  /api/v1/scopes/{scope}/erase:
    parameters: [*scope]
    post:
      <<: *change
      summary: Erase several variables
      requestBody:
        required: true
        content: {application/json: {schema: {type: object, required: [names], properties: {names: *Names}}}}
  /api/v1/scopes/{scope}/rename:
    parameters: [*scope]
    post:
      <<: *change
      summary: Rename a variable, unless that would overwrite one
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, required: [from, to], properties: {from: {type: string}, to: {type: string}}}
  /api/v1/scopes/{scope}/initialize:
    parameters: [*scope]
    post:
      <<: *change
      summary: Give a model's variables, or one collection of them, their initial values
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, required: [model], properties: {model: {type: string}, collection: {type: string}}}
            example: {model: counter}
  /api/v1/scopes/{scope}/rebase:
    parameters: [*scope]
    post:
      <<: *change
      summary: Move its variables to another version of their model
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                model: {type: string}
                version: {type: integer, minimum: 0}
                drop: {type: boolean, description: Erase the variables that do not fit that version}
  /api/v1/scopes/{scope}/expire:
    parameters: [*scope]
    post:
      <<: *change
      summary: Start its time to live again, or change it
      requestBody: {content: {application/json: {schema: {type: object, properties: {ttl_seconds: *ttl}}}}}
  /api/v1/scopes/{scope}/fork:
    parameters: [*scope]
    post:
      <<: *change
      summary: Copy all that it sees into a new scope with no parent
      requestBody:
        content:
          application/json:
            schema: {type: object, properties: {id: {type: string}, durable: {type: boolean}, ttl_seconds: *ttl}}
      responses: *givesScope
  /api/v1/scopes/{scope}/export:
    parameters: [*scope, *ofModel]
    get: {tags: [Scopes], summary: Download its own variables as safetensors, responses: {"200": *file, default: *error}}
  /api/v1/scopes/{scope}/import:
    parameters:
      - *scope
      - *ofModel
      - {name: replace, in: query, schema: {type: boolean, default: false}, description: Erase what the file lacks}
    post:
      <<: *change
      summary: Set variables from a safetensors file
      requestBody: {required: true, content: {application/octet-stream: *bytes}}

  /v2:
    get:
      tags: [v2]
      summary: The server's name, version and extensions
      security: []
      responses: &givesObject {"200": {<<: *done, description: As in Triton}, default: *error}
  /v2/health/live:
    get: {tags: [v2], summary: Whether the process answers, security: [], responses: *givesObject}
  /v2/health/ready:
    get: {tags: [v2], summary: Whether it has loaded its models and is not draining, security: [], responses: *givesObject}
  /v2/models/stats:
    get: {tags: [v2], summary: Statistics of all models, responses: *givesObject}
  /v2/models/{model}:
    parameters: [*model]
    get: &v2Metadata
      tags: [v2]
      summary: A model's inputs and outputs
      responses:
        default: *error
        "200":
          description: Its metadata. An open size is -1.
          content:
            application/json:
              schema:
                type: object
                required: [name, versions, platform, inputs, outputs]
                properties:
                  {name: {type: string}, versions: *Names, platform: {type: string}, inputs: *V2Tensors, outputs: *V2Tensors}
  /v2/models/{model}/ready:
    parameters: [*model]
    get: &v2Ready {tags: [v2], summary: Whether a model serves, responses: *givesObject}
  /v2/models/{model}/config:
    parameters: [*model]
    get: &v2Config {tags: [v2], summary: A model's configuration, responses: *givesObject}
  /v2/models/{model}/stats:
    parameters: [*model]
    get: &v2Statistics {tags: [v2], summary: A model's statistics, responses: *givesObject}
  /v2/models/{model}/infer:
    parameters: [*model]
    post: &infer
      tags: [v2]
      summary: Run a model
      parameters: *runHeaders
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [inputs]
              properties:
                id: {type: string}
                inputs: *V2Tensors
                outputs:
                  type: array
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string}
                      parameters:
                        {type: object, properties: {binary_data: {type: boolean}, classification: {type: integer}}}
                parameters:
                  type: object
                  properties:
                    binary_data_output: {type: boolean}
                    timeout: *timeout
                    sequence_id: {type: [integer, string]}
                    sequence_start: {type: boolean}
                    sequence_end: {type: boolean}
            example: {inputs: [{name: measurements, datatype: FP32, shape: [1, 4], data: [5.1, 3.5, 1.4, 0.2]}]}
      responses:
        default: *error
        "200":
          description: The outputs, with flat `data`
          content:
            application/octet-stream: *bytes
            application/json:
              schema:
                type: object
                required: [model_name, model_version, outputs]
                properties:
                  {model_name: {type: string}, model_version: {type: string}, id: {type: string}, outputs: *V2Tensors}
  /v2/repository/index:
    post:
      tags: [v2]
      summary: List the versions of all models
      requestBody: {content: {application/json: {schema: {type: object, properties: {ready: {type: boolean}}}}}}
      responses:
        default: *error
        "200":
          description: The versions
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  required: [name, state]
                  properties: {name: {type: string}, version: {type: string}, state: {type: string}, reason: {type: string}}
  /v2/repository/models/{model}/load:
    parameters: [*model]
    post:
      tags: [v2]
      summary: Load or reload a model
      requestBody: &options {content: {application/json: {schema: {type: object, properties: {parameters: {type: object}}}}}}
      responses: *givesObject
  /v2/repository/models/{model}/unload:
    parameters: [*model]
    post: {tags: [v2], summary: Unload a model, requestBody: *options, responses: *givesObject}

  /v1/models/{model}:
    parameters: [*model]
    get: &status
      tags: [TF Serving]
      summary: The state of a model's versions
      responses: &givesTheirs {"200": {<<: *done, description: As in TensorFlow Serving}, default: *error}
  /v1/models/{model}/metadata:
    parameters: [*model]
    get: &signatures {tags: [TF Serving], summary: A model's signatures, responses: *givesTheirs}
  /v1/models/{model}:predict:
    parameters: [*model]
    post: &predict
      tags: [TF Serving]
      summary: Run a signature, on rows (`instances`) or on whole tensors (`inputs`)
      parameters: *runHeaders
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              oneOf: [{required: [instances]}, {required: [inputs]}]
              properties: {signature_name: {type: string}, instances: {type: array, minItems: 1}, inputs: {}}
            example: {instances: [[5.1, 3.5, 1.4, 0.2]]}
      responses:
        default: *error
        "200":
          description: "`predictions` for `instances`, and `outputs` for `inputs`"
          content: {application/json: {schema: {type: object, properties: {predictions: {type: array}, outputs: {}}}}}
  /v1/models/{model}:classify:
    parameters: [*model]
    post: &classify
      tags: [TF Serving]
      summary: Run a classification signature on tf.Examples
      parameters: *runHeaders
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [examples]
              properties:
                signature_name: {type: string}
                context: {type: object}
                examples: {type: array, items: {type: object}}
      responses:
        default: *error
        "200":
          description: One result for each example
          content: {application/json: {schema: {type: object, required: [results], properties: {results: {type: array}}}}}
  /v1/models/{model}:regress:
    parameters: [*model]
    post: &regress {<<: *classify, summary: Run a regression signature on tf.Examples}

  /metrics:
    get: &metrics
      tags: [Server]
      summary: Metrics for Prometheus
      responses: {"200": {description: The metrics, content: {text/plain: {}}}, default: *error}
  /monitoring/prometheus/metrics:
    get: {<<: *metrics, summary: "The same, where TensorFlow Serving has them"}
  /openapi.yaml:
    get:
      tags: [Server]
      summary: This description
      security: []
      responses: {"200": {description: The description, content: {application/yaml: {}}}, default: *error}
  /:
    get: &console
      tags: [Server]
      summary: The console
      security: []
      responses: {"200": {description: The file, content: {"*/*": {}}}, default: *error}
  /console/{file}:
    parameters: [{name: file, in: path, required: true, schema: {type: string}, example: main.js}]
    get: {<<: *console, summary: A file of the console}

  # The same calls on a version of your choice.
  /api/v1/models/{model}/versions/{version}: {parameters: &versioned [*model, *version], get: *describe}
  /api/v1/models/{model}/versions/{version}/graph: {parameters: *versioned, get: *graph}
  /api/v1/models/{model}/versions/{version}/run: {parameters: *versioned, post: *run}
  /api/v1/models/{model}/versions/{version}/gradients: {parameters: *versioned, post: *gradients}
  /api/v1/models/{model}/versions/{version}/train: {parameters: *versioned, post: *train}
  /api/v1/models/{model}/versions/{version}/export: {parameters: *versioned, get: *export}
  /api/v1/models/{model}/versions/{version}/partial-runs: {parameters: *versioned, post: *startPartial}
  /v2/models/{model}/versions/{version}: {parameters: *versioned, get: *v2Metadata}
  /v2/models/{model}/versions/{version}/ready: {parameters: *versioned, get: *v2Ready}
  /v2/models/{model}/versions/{version}/config: {parameters: *versioned, get: *v2Config}
  /v2/models/{model}/versions/{version}/stats: {parameters: *versioned, get: *v2Statistics}
  /v2/models/{model}/versions/{version}/infer: {parameters: *versioned, post: *infer}
  /v1/models/{model}/versions/{version}: {parameters: *versioned, get: *status}
  /v1/models/{model}/versions/{version}/metadata: {parameters: *versioned, get: *signatures}
  /v1/models/{model}/versions/{version}:predict: {parameters: *versioned, post: *predict}
  /v1/models/{model}/versions/{version}:classify: {parameters: *versioned, post: *classify}
  /v1/models/{model}/versions/{version}:regress: {parameters: *versioned, post: *regress}
  /v1/models/{model}/labels/{label}: {parameters: &labelled [*model, *label], get: *status}
  /v1/models/{model}/labels/{label}/metadata: {parameters: *labelled, get: *signatures}
  /v1/models/{model}/labels/{label}:predict: {parameters: *labelled, post: *predict}
  /v1/models/{model}/labels/{label}:classify: {parameters: *labelled, post: *classify}
  /v1/models/{model}/labels/{label}:regress: {parameters: *labelled, post: *regress}
