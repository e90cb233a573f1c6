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
from sb3_nature.commands.saliency import overlaid, rows_seen, saliency
from sb3_nature.commands.video_panel import Panel, ValueStrip, enlarged
from sb3_nature.errors import UserError
from sb3_nature.protocol import FRAMES_PER_SECOND
from sb3_nature.system.files import replacing
from sb3_nature.vec_envs.access import as_agent_sees, play_real_games
from sb3_nature.vec_envs.scoring import Game
from sb3_nature.zoo.agents import Agent


class _Recording:
    """The frames of one game, one per step. Once they are all drawn, `game` is its result."""

    def __init__(self, agent: Agent, env: VecEnv, seed: int, panel: bool, salient: bool) -> None:
        self.env, self.seed, self._salient = env, seed, salient
        self.fps, self._player = _steps_per_second(agent, env), Player(agent.player, agent.epsilon)
        self.game: Game | None = None
        if salient and len(env.observation_space.shape or ()) != 3:
            raise UserError("Saliency colours the pixels that the agent sees, and this one sees none. Leave it out.")
        self._rows = rows_seen(env) if salient else None
        count = self._player.network.action_space.n
        names = env.env_method("get_action_meanings")[0] if agent.atari else [f"action {n}" for n in range(count)]
        self._panel = Panel(names) if panel or (salient and not self._rows) else None
        self._strip = ValueStrip(self.fps)

    def __iter__(self) -> Iterator[np.ndarray]:
        lane, player = Lane(self.env, [0], [self.seed]), self._player
        with player.playing([self.seed]):
            while self.game is None:
                action, frame = int(player.actions([lane])[0]), enlarged(np.asarray(self.env.render()))
                heat = saliency(player.network, lane.obs) if self._salient else None
                if heat is not None and self._rows:
                    frame = overlaid(frame, heat, self._rows)
                if self._panel:
                    q = player.q_values(lane.obs)[0]
                    frame = self._panel.beside(frame, lane.obs, q, action, heat)
                    frame = self._strip.below(frame, float(q.max()), lane.reward)
                yield frame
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


def record(
    agent: Agent, path: Path, seed: int = 0, panel: bool = False, seconds: float | None = None, salient: bool = False
) -> Game | None:
    """Write one game, and return it, or None if `seconds` cut it short.

    :param path: ends in `.mp4` or `.gif`
    :param panel: show the agent's image and its Q-values beside the game, and the value over time below
    :param salient: colour the pixels on which the value depends most
    """
    kind = path.suffix.lower().lstrip(".")
    if kind not in ("mp4", "gif"):
        raise UserError(f"Cannot write {path}: end its name in .mp4 or .gif.")
    env = play_real_games(as_agent_sees(agent.make_env(render_mode="rgb_array")))
    if env.render_mode != "rgb_array":
        raise UserError("This env draws no pictures. It must be given `render_mode='rgb_array'`, keep it, and render.")
    recording = _Recording(agent, env, seed, panel, salient)
    frames = itertools.islice(recording, None if seconds is None else max(round(seconds * recording.fps), 1))
    with closing(env), tempfile.TemporaryDirectory() as work, replacing(path.absolute()) as scratch:
        stream, palette = Path(work, "game.mkv" if kind == "gif" else "game.mp4"), Path(work, "palette.png")
        _encode(frames, stream, recording.fps, lossless=kind == "gif")
        if kind == "gif":  # in two passes, because in one ffmpeg holds every frame in memory
            _ffmpeg("-i", stream, "-vf", "palettegen", palette)
            _ffmpeg("-i", stream, "-i", palette, "-lavfi", "paletteuse=dither=none", "-f", "gif", scratch)
        else:
            _ffmpeg("-i", stream, "-c", "copy", "-movflags", "+faststart", "-f", "mp4", scratch)
    return recording.game
