"""`family: api`, a model that is asked through OpenAI's chat completions API."""
