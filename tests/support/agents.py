"""A scripted provider that remembers what it was asked."""

from weft_engine import MockProvider, StepError


class Agents(MockProvider):
    """Answers "<prompt>#<how many calls there have been>", and fails for the prompts in `failing`."""

    def __init__(self, failing=(), **cost):
        super().__init__()
        self.prompts = []
        self.failing = set(failing)
        self.on("*", self._answer, **cost)

    def _answer(self, request):
        self.prompts.append(request.prompt)
        if request.prompt in self.failing:
            raise StepError(f"scripted failure of {request.prompt}")
        return f"{request.prompt}#{len(self.prompts)}"

    def since(self, count):
        return sorted(self.prompts[count:])
