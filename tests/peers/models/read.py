"""Reads the mock model with each maker's own SDK: `read.py URL`.

For each API it prints four lines of JSON: a plain reply, a streamed one, the status of a refusal,
and whether an error inside a stream was seen. OpenAI's and Anthropic's SDKs validate strictly.
"""

import json
import sys

import anthropic
import ollama
import openai
from google import genai

URL = sys.argv[1]
STRICT = {"api_key": "none", "max_retries": 0, "_strict_response_validation": True}
OPENAI = openai.OpenAI(base_url=f"{URL}/v1", **STRICT)
ANTHROPIC = anthropic.Anthropic(base_url=URL, **STRICT)
GEMINI = genai.Client(api_key="none", http_options={"base_url": URL})
OLLAMA = ollama.Client(host=URL)


def chat(prompt, stream):
    ask = {"model": "asked", "messages": [{"role": "user", "content": prompt}]}
    if stream:
        with OPENAI.chat.completions.stream(**ask, stream_options={"include_usage": True}) as events:
            reply = events.get_final_completion()
    else:
        reply = OPENAI.chat.completions.create(**ask)
    message, usage = reply.choices[0].message, reply.usage
    calls = [[c.function.name, json.loads(c.function.arguments)] for c in message.tool_calls]
    cache, reasoning = usage.prompt_tokens_details, usage.completion_tokens_details.reasoning_tokens
    tokens = [usage.prompt_tokens, usage.completion_tokens, cache.cached_tokens]
    return reply.model, message.content, calls, [*tokens, cache.cache_write_tokens, 0, reasoning]


def responses(prompt, stream):
    if stream:
        with OPENAI.responses.stream(model="asked", input=prompt) as events:
            for event in events:
                if event.type == "response.failed":
                    raise RuntimeError(event.response.error.message)
            reply = events.get_final_response()
    else:
        reply = OPENAI.responses.create(model="asked", input=prompt)
    usage = reply.usage
    calls = [[c.name, json.loads(c.arguments)] for c in reply.output if c.type == "function_call"]
    cache, reasoning = usage.input_tokens_details, usage.output_tokens_details.reasoning_tokens
    tokens = [usage.input_tokens, usage.output_tokens, cache.cached_tokens]
    return reply.model, reply.output_text, calls, [*tokens, cache.cache_write_tokens, 0, reasoning]


def messages(prompt, stream):
    ask = {"model": "asked", "max_tokens": 99, "messages": [{"role": "user", "content": prompt}]}
    if stream:
        with ANTHROPIC.messages.stream(**ask) as events:
            reply = events.get_final_message()
    else:
        reply = ANTHROPIC.messages.create(**ask)
    usage = reply.usage
    calls = [[block.name, block.input] for block in reply.content if block.type == "tool_use"]
    cache = [usage.cache_read_input_tokens, usage.cache_creation_input_tokens]
    tokens = [usage.input_tokens + sum(cache), usage.output_tokens, *cache]
    tokens += [usage.cache_creation.ephemeral_1h_input_tokens]
    tokens += [usage.output_tokens_details.thinking_tokens]
    return reply.model, reply.content[0].text, calls, tokens


def gemini(prompt, stream):
    if stream:
        chunks = list(GEMINI.models.generate_content_stream(model="asked", contents=prompt))
    else:
        chunks = [GEMINI.models.generate_content(model="asked", contents=prompt)]
    parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
    calls = [[p.function_call.name, p.function_call.args] for p in parts if p.function_call]
    usage = chunks[-1].usage_metadata
    tokens = [usage.prompt_token_count, usage.candidates_token_count + usage.thoughts_token_count]
    tokens += [usage.cached_content_token_count, 0, 0, usage.thoughts_token_count]
    return chunks[-1].model_version, "".join(part.text or "" for part in parts), calls, tokens


def ollama_chat(prompt, stream):
    reply = OLLAMA.chat(model="asked", messages=[{"role": "user", "content": prompt}], stream=stream)
    lines = list(reply) if stream else [reply]
    functions = [call.function for line in lines for call in line.message.tool_calls or []]
    calls = [[function.name, function.arguments] for function in functions]
    tokens = [lines[-1].prompt_eval_count, lines[-1].eval_count, 0, 0, 0, 0]
    return lines[-1].model, "".join(line.message.content for line in lines), calls, tokens


def failure(api, prompt, stream):
    try:
        api(prompt, stream)
    except (
        openai.APIError,
        anthropic.APIError,
        genai.errors.APIError,
        ollama.ResponseError,
        RuntimeError,
    ) as error:
        return error
    sys.exit(f"{api.__name__} saw no failure in {prompt}")


for api in [chat, responses, messages, gemini, ollama_chat]:
    print(json.dumps(api("answer", False)))
    print(json.dumps(api("answer", True)))
    refusal = failure(api, "refuse", False)
    print(getattr(refusal, "status_code", None) or refusal.code)
    print(json.dumps("Too busy." in str(failure(api, "break", True))))
