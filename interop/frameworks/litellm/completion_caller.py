import litellm


async def chat(url, token, prompts, stream=False):
    messages = []
    for prompt in prompts:
        messages.append({"role": "user", "content": prompt})
        response = litellm.completion("a2a/dsh", messages, api_base=url, api_key=token, stream=stream)
        if stream:
            text = "".join(chunk.choices[0].delta.content or "" for chunk in response)
        else:
            text = response.choices[0].message.content
        messages.append({"role": "assistant", "content": text})
        yield text, []
