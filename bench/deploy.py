"""The routes to a detection on a robot, each in a new process. It prints docs/deploy.md's table.

Usage: python bench/deploy.py PHOTO [THE_C_EXAMPLE]. YOLOv8n is timed if Ultralytics is installed.
"""

import importlib.util
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from PIL import Image

from peers import ultralytics
from uwdetect import Detector

SIZE, ROUNDS = 320, 7
OURS = f"""
import sys, uwdetect
precision = "int5" if sys.argv[1] == "suyolo-uodd" else None
detector = uwdetect.Detector.load(sys.argv[1], precision=precision)
image = detector(sys.argv[2], size={SIZE})[0].image
frame = lambda: detector(image, size={SIZE})
"""
# The least that a user would write.
YOLO = f"""
import sys, cv2, numpy as np, onnxruntime
session, image = onnxruntime.InferenceSession(sys.argv[1]), cv2.imread(sys.argv[2])
def frame():
    pixels = cv2.dnn.blobFromImage(image, 1 / 255, ({SIZE}, 192), swapRB=True)
    cells = session.run(None, {{"images": pixels}})[0][0].T
    scores = cells[:, 4:].max(1)
    return cv2.dnn.NMSBoxes(cells[scores > 0.25, :4], scores[scores > 0.25], 0.25, 0.6)
frame()
"""
# A child's ru_maxrss would start from its parent's.
REPORT = """
print("done", flush=True)
import timeit
print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
print(min(timeit.repeat(frame, number=1, repeat=100)))
"""


def python_route(script, *arguments):
    """Seconds to the first detection, the peak until then in MiB, and seconds for each frame."""
    rows = []
    for _ in range(ROUNDS):
        command, start = [sys.executable, "-c", script + REPORT, *arguments], time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
            child.stdout.readline()
            first = time.perf_counter() - start
            peak, frame = map(float, child.stdout.read().split())
        rows.append((first, peak / 1024, frame))
    return [min(column) for column in zip(*rows, strict=True)]


def c_route(example, model, image):
    def seconds(frames):
        start = time.perf_counter()
        subprocess.run([example, model, image, "2", str(frames)], check=True, capture_output=True)
        return time.perf_counter() - start

    once, often = (min(seconds(frames) for _ in range(ROUNDS)) for frames in (1, 201))
    timed = subprocess.run(
        ["/usr/bin/time", "-f%M", example, model, image, "2"], capture_output=True
    )
    return once, int(timed.stderr) / 1024, (often - once) / 200


def yolov8n(folder):
    """Untrained, with the boxes decoded, for a 16:9 image."""
    model = ultralytics("nn.tasks", folder).DetectionModel("yolov8n.yaml", nc=3, verbose=False)
    model = model.eval().fuse(verbose=False)
    model.model[-1].export, model.model[-1].format = True, "onnx"
    path, example = folder / "yolov8n.onnx", torch.rand(1, 3, 192, SIZE)
    torch.onnx.export(model, (example,), path, input_names=["images"], verbose=False)
    return path


def show(name, figures):
    first, peak, frame = figures
    print(f"| {name} | {first:.3f} | {peak:.0f} | {frame * 1e3:.1f} |", flush=True)


def main(folder, photo, example=None):
    portable = Detector.load("suyolo-uodd", precision="int5").export(folder / "a.safetensors")
    print("| Route | First detection, s | Peak, MiB | A frame, ms |")
    show("Only `import torch`", python_route("import torch; frame = int"))
    if example:
        Image.open(photo).save(folder / "a.ppm")
        show("SU-YOLO, C", c_route(example, portable, folder / "a.ppm"))
    show("SU-YOLO, portable file", python_route(OURS, portable, photo))
    for name in ("suyolo", "wavedet"):
        show(f"{name}, checkpoint", python_route(OURS, f"{name}-uodd", photo))
        path = Detector.load(f"{name}-uodd").export(folder / f"{name}.onnx")
        show(f"{name}, ONNX", python_route(OURS, path, photo))
    if importlib.util.find_spec("ultralytics"):
        show("YOLOv8n, ONNX Runtime", python_route(YOLO, yolov8n(folder), photo))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), *sys.argv[1:])
