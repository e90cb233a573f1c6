"""Updates on one CPU thread, made while other processes step the envs."""

from collections.abc import Callable

from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_nature.learning.passes import Passes
from sb3_nature.learning.timetables.inline import Timetable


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
        except Exception:  # not Ctrl-C, which must not wait for an env that hangs
            self.venv.step_wait()  # an unread result would pass for the answer to the next request
            raise
        return self.venv.step_wait()


class Interleaved(Timetable):
    """For two cores and an update that costs about as much as the play that earns it::

        this process   actions(k) | updates earned by step k-1 | store(k) | actions(k+1)
        the envs'                 | step k                     |

    A second thread would only compete with the envs. `NatureDQN` calls `train` from within `Meanwhile`.
    """

    def __init__(self, online: Passes, threads: int, planned_rows: int) -> None:
        super().__init__(online, 1, planned_rows)
