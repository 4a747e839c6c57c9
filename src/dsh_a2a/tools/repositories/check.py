"""Tries one repository as a new conversation would, with or without a running server."""

from dsh_a2a.background import BackgroundTasks
from dsh_a2a.config.reload import Config
from dsh_a2a.i18n import Phrase

from .git import Origin, RepositoryError, git
from .mirror import Mirror
from .work_trees import unsupported


async def check(config: Config, name: str) -> str:
    """One sentence on what was found. Raises `RepositoryError`."""
    repository, background = config.current().settings.repositories[name], BackgroundTasks()
    mirror = Mirror(config.home.mirror(name, repository), background)
    try:
        refs = await mirror.fetch(Origin(config, name, repository), default_branch=not repository.ref)
        commit = await mirror.resolve(refs, repository.ref)
        with mirror.scratch() as folder:
            # With no files there, git reads the attributes from the index.
            env = {"GIT_DIR": str(mirror.path), "GIT_WORK_TREE": str(folder), "GIT_INDEX_FILE": str(folder / "index")}
            await git(folder, "read-tree", commit, env=env)
            problem = await unsupported(folder, env)
        mirror.sweep()
    except OSError as error:
        problem = Phrase("repository.mirror", "Its mirror cannot be written: {error}.", error=error)
    finally:
        await background.cancel()
    if problem:
        raise RepositoryError(problem)
    ref = repository.ref or Phrase("repository.defaultBranch", "its default branch")
    return Phrase("repository.fetched", "It was fetched, and {ref} is at {commit}.", ref=ref, commit=commit[:12])
