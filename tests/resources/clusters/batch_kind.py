"""The `kind.py` of a made-up kind of cluster, which renders batch scripts and runs them as local processes."""

from resources.clusters.kind import ClusterKind, HealthCheck
from resources.clusters.local.cluster import LocalCluster


class BatchKind(ClusterKind):
    retries = 1
    lease_timeout_s = 0
    runs_images = False
    scratch_output = None
    works_on_copies = False
    uses_our_cpu = False
    hosting_problem = None

    def connect(self, artifacts):
        return LocalCluster(self.project.state / "batch", self.project.root, self.settings.max_concurrent)

    def health_checks(self, client, artifacts):
        return [HealthCheck("partition", lambda: self.settings.partition)]

    def check_stage(self, cell, stage, image_ref):
        return

    def render(self, workload, env):
        return [{"script": f"#BATCH {self.settings.partition}\n{workload.stage.command}\n"}]

    def plan_text(self, heading, submissions):
        return f"{heading}\n{submissions[0]['script']}"

    def takes_digest(self, cell, stage):
        return False


KIND = BatchKind
