"""`sb3-nature video`: one whole game as MP4 or GIF, at true speed."""

import itertools
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import imageio_ffmpeg
import numpy as np
from stable_baselines3.common.vec_env import VecEnv
from tqdm import tqdm

from sb3_nature.arena import Lane, Player
from sb3_nature.commands.video_panel import Panel, enlarged
from sb3_nature.errors import UserError
from sb3_nature.protocol import FRAMES_PER_SECOND
from sb3_nature.system.files import replacing
from sb3_nature.vec_envs.access import as_agent_sees, play_real_games
from sb3_nature.vec_envs.scoring import Game
from sb3_nature.zoo.agents import Agent


def free_name(folder: Path) -> Path:
    names = (folder / f"video{f'_{number}' if number > 1 else ''}.mp4" for number in itertools.count(1))
    return next(name for name in names if not name.exists())


class _Recording:
    """The frames of one game, one per step. Once they are all drawn, `game` is its result."""

    def __init__(self, agent: Agent, env: VecEnv, seed: int, panel: bool) -> None:
        self.agent, self.env, self.seed = agent, env, seed
        self.game: Game | None = None
        count = agent.model.q_net.action_space.n
        names = env.env_method("get_action_meanings")[0] if agent.atari else [f"action {n}" for n in range(count)]
        self._panel = Panel(names) if panel else None

    def __iter__(self) -> Iterator[np.ndarray]:
        lane, player = Lane(self.env, [0], [self.seed]), Player(self.agent.model, self.agent.epsilon)
        with player.playing([self.seed]):
            while self.game is None:
                action, screen = int(player.actions([lane])[0]), enlarged(np.asarray(self.env.render()))
                yield (
                    self._panel.beside(screen, lane.obs, player.q_values(lane.obs)[0], action)
                    if self._panel
                    else screen
                )
                self.game = next((game for _, game in lane.step(action)), None)


def _steps_per_second(agent: Agent, env: VecEnv) -> float:
    """ALE's declared 30 frames a second is not its speed, and under stock wrappers a step can be 4 to 16 frames."""
    if not agent.atari:
        return float(env.metadata.get("render_fps", 30))  # type: ignore[arg-type]
    if env.has_attr("game_record"):
        return FRAMES_PER_SECOND / env.get_attr("frame_skip")[0]
    repeats = env.get_attr("_skip")[0] if env.has_attr("_skip") else 1
    skip = env.get_attr("_frameskip")[0]
    return FRAMES_PER_SECOND / (repeats * (skip if isinstance(skip, int) else (sum(skip) - 1) / 2))


def _encode(frames: Iterator[np.ndarray], path: Path, fps: float, lossless: bool) -> None:
    first = next(frames)
    options = (
        {"codec": "ffv1", "pix_fmt_out": "bgr0"}
        if lossless
        else {"output_params": ["-crf", "20", "-preset", "veryfast"]}
    )
    size = first.shape[1::-1]
    with closing(
        imageio_ffmpeg.write_frames(str(path), size, fps=fps, quality=None, macro_block_size=2, **options)
    ) as writer:
        writer.send(None)
        for frame in tqdm(itertools.chain([first], frames), unit="frame", leave=False, delay=1, mininterval=1):
            writer.send(np.ascontiguousarray(frame))


def _ffmpeg(*words: str | Path) -> None:
    result = subprocess.run(
        [imageio_ffmpeg.get_ffmpeg_exe(), "-y", "-v", "error", *words],
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
    )
    if result.returncode:
        raise OSError(result.stderr)


def record(agent: Agent, path: Path, seed: int = 0, panel: bool = False, seconds: float | None = None) -> Game | None:
    """Write one game, and return it, or None if `seconds` cut it short.

    :param path: ends in `.mp4` or `.gif`
    :param panel: show the agent's image and its Q-values beside the game
    """
    kind = path.suffix.lower().lstrip(".")
    if kind not in ("mp4", "gif"):
        raise UserError(f"Cannot write {path}: end its name in .mp4 or .gif.")
    env = play_real_games(as_agent_sees(agent.make_env(render_mode="rgb_array")))
    recording, fps = _Recording(agent, env, seed, panel), _steps_per_second(agent, env)
    frames = itertools.islice(recording, None if seconds is None else max(round(seconds * fps), 1))
    with closing(env), tempfile.TemporaryDirectory() as work, replacing(path.absolute()) as scratch:
        stream, palette = Path(work, "game.mkv" if kind == "gif" else "game.mp4"), Path(work, "palette.png")
        _encode(frames, stream, fps, lossless=kind == "gif")
        if kind == "gif":  # in two passes, because in one ffmpeg holds every frame in memory
            _ffmpeg("-i", stream, "-vf", "palettegen", palette)
            _ffmpeg("-i", stream, "-i", palette, "-lavfi", "paletteuse=dither=none", "-f", "gif", scratch)
        else:
            _ffmpeg("-i", stream, "-c", "copy", "-movflags", "+faststart", "-f", "mp4", scratch)
    return recording.game
