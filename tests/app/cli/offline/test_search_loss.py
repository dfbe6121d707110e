import json

from geoshot.training.losses.objective import LossSettings
from helpers import SUBJECTS, write_classes


def test_a_search_goes_on_from_its_log_and_writes_a_loss_file_that_train_takes(run, tmp_path):
    folder = write_classes(tmp_path / "photos", SUBJECTS[:6], 4)
    out = tmp_path / "loss.json"
    network = ["--backbone", "c64f", "--image-size", 28]
    command = ["search-loss", folder, "--out", out, "--steps", 1, "--epochs", 8, "--alone", *network]
    run(*command, "--trials", 1, "--parallel", 2)

    # A reward that no trial could give shows that the log is read. An interruption has cut its last line short.
    [log] = tmp_path.glob(".loss.json.resume/*.trials")
    lines = log.read_text().split("\n")
    [first_trial] = json.loads(lines[2])
    lines[2] = json.dumps({first_trial: 1.23})
    log.write_text("\n".join(lines) + '\n{"cut sho')

    printed = run(*command, "--trials", 7, "--parallel", 1)
    loss = LossSettings.model_validate_json(out.read_bytes())
    first_reward, *other_rewards = loss.search["rewards"]
    assert first_reward == 1.23
    assert len(other_rewards) == 6
    assert all(1 / 3 < reward <= 1 for reward in other_rewards)
    assert LossSettings(**loss.search["best"]).cosine == 0
    assert ("Nothing beat" in printed) == (loss.cosine == 1) == (not loss.search["beats_default"])
    assert (tmp_path / "loss.json.png").read_bytes().startswith(b"\x89PNG")
