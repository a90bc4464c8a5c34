"""A Lightning trainer that fits a line, with its stock progress bar and two stock loggers.

Without `--tqdm` it also prints each loss in full.
"""

import argparse
import os

import lightning
import torch
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from torch.utils.data import DataLoader, TensorDataset


class Line(lightning.LightningModule):
    def __init__(self, lr):
        super().__init__()
        self.lr = lr
        self.layer = torch.nn.Linear(4, 1)

    def logged_loss(self, name, batch):
        loss = torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1])
        self.log(name, loss, prog_bar=True)
        return loss

    def training_step(self, batch):
        loss = self.logged_loss("train_loss", batch)
        if self.global_rank == 0 and not arguments.tqdm:
            print(f"\nloss {loss.item()}")
        return loss

    def validation_step(self, batch):
        self.logged_loss("val_loss", batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.lr)


parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float)
parser.add_argument("--out")
parser.add_argument("--tqdm", action="store_true")
arguments = parser.parse_args()
torch.manual_seed(0)
inputs = torch.randn(32, 4)
data = DataLoader(TensorDataset(inputs, inputs.sum(1, keepdim=True)), batch_size=8)
trainer = lightning.Trainer(
    max_epochs=3,
    accelerator="cpu",
    devices=int(os.environ.get("LOCAL_WORLD_SIZE", 1)),
    log_every_n_steps=1,
    enable_checkpointing=False,
    logger=[
        CSVLogger(arguments.out, name="log", flush_logs_every_n_steps=2),
        TensorBoardLogger(arguments.out, name="tb"),
    ],
    callbacks=[lightning.pytorch.callbacks.TQDMProgressBar()] * arguments.tqdm,
)
trainer.fit(Line(arguments.lr), data, data)
