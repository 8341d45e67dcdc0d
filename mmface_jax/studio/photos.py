"""The tab that ages, edits and translates a real face. The server holds its state."""

import dataclasses
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mmface_jax import Model, UserError, save_png
from mmface_jax.studio import uploads
from mmface_jax.studio.job import Choices, Job
from mmface_jax.studio.panel import Event, View, render
from mmface_jax.studio.pictures import file_address
from mmface_jax.studio.visits import Upload, Visit, Visits

_BUSY_REFRESH, _IDLE_REFRESH = 0.5, 30


class PhotosTab:
    def __init__(self, model: Model, folder: Path, visits: Visits) -> None:
        self._model, self._folder, self._visits = model, folder, visits
        self._worker = ThreadPoolExecutor(1)  # One job already uses every core.
        possible = {"age": model.ages, "edit": True, "translate": len(model.modalities) > 1}
        self._tasks = [task for task, is_possible in possible.items() if is_possible]

    def restore(self, saved: str | None) -> Visit:
        return self._visits.find(saved)

    def update(self, visit: Visit, event: Event) -> None:
        if event.action == "open":
            visit.replace_upload(self._open(event.value))
        elif event.action == "clear":
            visit.replace_upload(None)
        elif visit.upload:
            self._change(visit.upload, event)

    def draw(self, visit: Visit) -> View:
        job = visit.upload and visit.upload.job
        # This is read once and first, or a job that ends meanwhile would never be shown.
        running = bool(job and job.running)
        html = render(
            "photos.html", model=self._model, tasks=self._tasks, expired=visit.expired,
            upload=visit.upload, job=job, running=running, address=file_address,
        )  # fmt: skip
        return View(html, visit.key, _BUSY_REFRESH if running else _IDLE_REFRESH)

    def _open(self, upload: str) -> Upload:
        with uploads.claimed(upload, self._folder) as path:
            survey = self._model.survey(path)
            folder, small = Path(tempfile.mkdtemp(dir=path.parent)), [survey.preview, *survey.faces]
            preview, *faces = paths = [folder / f"{number}.png" for number in range(len(small))]
            for pixels, target in zip(small, paths, strict=True):
                save_png(pixels, target, synthetic=False)
        task = self._tasks[0] if survey.modality == self._model.modalities[0] else "translate"
        choices = Choices(task, survey.modality, survey.largest, survey.aligned)
        return Upload(path, preview, faces, survey.aligned, choices)

    def _change(self, upload: Upload, event: Event) -> None:
        old = new = upload.choices
        match event:
            case ("face", _, number):
                new = dataclasses.replace(old, face=int(number))
            case ("aligned", _, ticked):
                new = dataclasses.replace(old, aligned=bool(ticked))
            case ("modality", _, modality):
                new = dataclasses.replace(old, modality=modality)
            case ("task", _, task):
                new = dataclasses.replace(old, task=task)
            case ("age_now", _, group):
                new = dataclasses.replace(old, age_now=group)
            case ("answer", name, answer):
                new = dataclasses.replace(old, answers=old.answers | {name: answer})
            case ("show", _, number) if upload.job and int(number) < len(upload.job.results):
                upload.shown = int(number)
            case ("cancel", _, _):
                upload.replace_job(None)
            case ("start", _, _):
                if old.task == "edit" and not any(old.answers.values()):
                    raise UserError("Choose something to change first.")
                upload.replace_job(job := Job(self._model, upload.path, old))
                self._worker.submit(job.run)
        if new.face != old.face:
            new = dataclasses.replace(new, age_now="")  # That was another person's age.
        if (new.face, new.aligned, new.modality) != (old.face, old.aligned, old.modality):
            upload.replace_job(None)
        upload.choices = new
