"""Updates on one CPU thread, made while other processes step the envs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_nature.updates.eager import Update, torch_threads


class Meanwhile(VecEnvWrapper):
    """Calls `work` in each step, after the actions are sent and before the results are awaited."""

    def __init__(self, venv: VecEnv, work: Callable[[], None]) -> None:
        super().__init__(venv)
        self._work = work

    def reset(self) -> VecEnvObs:
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        try:
            self._work()
        finally:  # an unread result would pass for the answer to the next request
            result = self.venv.step_wait()
        return result


class InterleavedUpdate(Update):
    """For two cores and an update that costs about as much as the play that earns it::

        this process   actions(k) | updates earned by step k-1 | store(k) | actions(k+1)
        the envs'                 | step k                     |

    A second thread would only compete with the envs. `NatureDQN` makes these updates from within `Meanwhile`.
    """

    @contextmanager
    def running(self) -> Iterator[None]:
        with torch_threads(1):
            yield
