"""What a Hydra user would write to start a distributed trial for each job of a multirun."""

import subprocess

import hydra


@hydra.main(version_base=None)
def main(config):
    subprocess.run(["sh", config.script, str(config.seed)], check=True)


if __name__ == "__main__":
    main()
