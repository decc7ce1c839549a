"""What has to wait until the model is wrapped and a checkpoint is loaded."""

from torch.optim.lr_scheduler import LambdaLR

from ..devices import compile_backbone
from ..part import TrainerPart
from ..plan.schedule import move_to


class Start(TrainerPart):
    def on_train_begin(self, *_: object, **__: object) -> None:
        compile_backbone(self.trainer.head, self.args)
        scheduler = self.trainer.lr_scheduler
        if scheduler is self.trainer.own_scheduler and isinstance(scheduler, LambdaLR):
            move_to(scheduler, scheduler.last_epoch)  # a saved rate may be another schedule's

    def on_step_end(self, *_: object, **__: object) -> None:
        self.trainer.steps_taken += 1
