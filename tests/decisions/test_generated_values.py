"""A chart that renders differently each time keeps its first values, or is refused. Helm is the real one."""

import base64

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import annotations_of, dig, stored_data
from gpu_lifecycle.model.rendered import Rendered, Sourced
from gpu_lifecycle.model.workloads import containers
from gpu_lifecycle.plan.generated import with_first_values
from gpu_lifecycle.plan.secrets import Secrets
from tests.decisions.scenes import no_writes
from tests.support.sources import write_chart

SECRET, DEPLOYMENT = kinds.SECRET.named("keys", "shop"), kinds.DEPLOYMENT.named("shop", "shop")
WEBHOOK = kinds.VALIDATING_WEBHOOKS.named("shop")
TEMPLATE = """
{{- $found := lookup "v1" "Secret" .Release.Namespace "keys" }}
{{- $password := .Values.auth.password | default (randAlphaNum 20) }}
{{- $ca := genCA "shop" 365 }}
apiVersion: v1
kind: Secret
metadata: {name: keys}
data: {password: {{ b64enc $password }}, ca.crt: {{ b64enc $ca.Cert }}, ca.key: {{ b64enc $ca.Key }}}
stringData: {address: "postgres://shop:{{ $password }}@{{ .Values.host }}/orders"}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}, annotations: {checksum: "{{ sha256sum $password }}"}}
    spec:
      containers:
      - {name: shop, image: registry.example/shop:1, env: [{{ .Values.first }} {name: SEED, value: "{{ uuidv4 }}"}]}
---
apiVersion: v1
kind: Service
metadata: {name: shop}
spec: {selector: {app: shop}, ports: [{port: 443}]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: shop}
webhooks:
- name: shop.example.org
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {caBundle: {{ b64enc $ca.Cert }}, service: {name: shop, namespace: shop}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: "migrate-{{ randAlpha 5 | lower }}", annotations: {helm.sh/hook: "post-install,post-upgrade"}}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: run, image: registry.example/shop:1, args: ["{{ randAlpha 12 }}", "{{ randAlpha 6 }}"]}]
"""
VALUES = "{auth: {password: ''}, host: db-a, first: ''}"


def secret_of(fake):
    live = fake.get(SECRET)
    return {key: base64.b64decode(value).decode() for key, value in live["data"].items()} | live.get("stringData", {})


def seed_of(fake):
    return fake.get(DEPLOYMENT)["spec"]["template"]["spec"]["containers"][0]["env"][-1]["value"]


def test_the_first_values_are_kept_and_a_change_of_values_still_arrives(fake, fake_stack, tmp_path):
    before, chart = fake.inventory(), write_chart(tmp_path / "shop", TEMPLATE, VALUES)
    fake_stack.configure({"shop": chart}).up().ok()
    first, seed, stamps = secret_of(fake), seed_of(fake), annotations_of(fake.get(DEPLOYMENT)["spec"]["template"])

    assert fake_stack.up().ok().stdout == ""
    fake.delete(WEBHOOK)
    fake_stack.configure({"shop": {**chart, "values": {"host": "db-b", "first": "{name: A, value: b},"}}}).up().ok()

    assert secret_of(fake) == {**first, "address": f"postgres://shop:{first['password']}@db-b/orders"}
    assert seed_of(fake) == seed
    assert annotations_of(fake.get(DEPLOYMENT)["spec"]["template"]) != stamps
    assert dig(fake.get(WEBHOOK)["webhooks"][0], "clientConfig", "caBundle") == fake.get(SECRET)["data"]["ca.crt"]
    fake_stack.destroy().ok()
    assert fake.inventory() == before


def test_a_deleted_secret_renews_its_certificate_everywhere(fake, fake_stack, tmp_path):
    fake_stack.configure({"shop": write_chart(tmp_path / "shop", TEMPLATE, VALUES)}).up().ok()
    first = secret_of(fake)
    fake.delete(SECRET)

    fake_stack.up().ok()

    assert secret_of(fake)["ca.crt"] != first["ca.crt"]
    assert dig(fake.get(WEBHOOK)["webhooks"][0], "clientConfig", "caBundle") == fake.get(SECRET)["data"]["ca.crt"]


@pytest.mark.parametrize(
    "made", ['{{ htpasswd "admin" "word" }}', '{{ bcrypt "word" }}', "listen 8080 with key {{ randAlphaNum 20 }}"]
)
def test_what_mixes_chance_with_values_is_refused_and_the_pin_is_named(fake, fake_stack, tmp_path, made):
    template = "{apiVersion: v1, kind: Secret, metadata: {name: keys}, stringData: {auth: '%s'}}"
    chart = write_chart(
        tmp_path / "shop", template % f"{{{{ if .Values.auth.hash }}}}h{{{{ else }}}}{made}{{{{ end }}}}", "auth: {}"
    )
    with no_writes(fake):
        fake_stack.configure({"shop": chart}).up().fails("stringData.auth of Secret keys", "`auth.hash`")
    fake_stack.configure({"shop": {**chart, "values": {"auth": {"hash": "h"}}}}).up().ok()


def secret(name, hook="", **data):
    annotations = f"annotations: {{helm.sh/hook: '{hook}'}}" if hook else ""
    fields = ", ".join(f"{key}: {{{{ {made} | b64enc }}}}" for key, made in data.items())
    return f"---\n{{apiVersion: v1, kind: Secret, metadata: {{name: {name}, {annotations}}}, data: {{ {fields} }} }}\n"


def test_a_certificate_is_renewed_with_its_ca_and_key_and_with_nothing_else(fake, fake_stack, tmp_path):
    made = '{{ $ca := genCA "ca" 9 }}{{ $tls := genSignedCert "shop" nil nil 9 $ca }}\n'
    key = 'genPrivateKey "ecdsa"'
    parts = secret("keys", crt="$tls.Cert", key="$tls.Key", signing=key), secret("ca", crt="$ca.Cert")
    chart = write_chart(tmp_path / "shop", made + "".join(parts) + secret("absent", "pre-delete", key=key))
    fake_stack.configure({"shop": chart}).up().ok()
    first = secret_of(fake)
    assert fake_stack.up().ok().stdout == ""

    fake.delete(kinds.SECRET.named("ca", "shop"))
    fake_stack.up().ok()

    assert [name for name, value in secret_of(fake).items() if value == first[name]] == ["signing"]


def test_a_hooks_password_is_kept_while_the_text_around_it_changes(fake, fake_stack, tmp_path):
    parts = secret("keys", "pre-install,pre-upgrade", password="$word", address='print $word "@" .Values.host')
    chart = write_chart(tmp_path / "shop", "{{ $word := randAlphaNum 20 }}\n" + parts, "host: db-first")
    fake_stack.configure({"shop": chart}).up().ok()
    word, start = secret_of(fake)["password"], len(fake.writes())

    fake_stack.configure({"shop": {**chart, "values": {"host": "db-second"}}}).up().ok()

    assert secret_of(fake) == {"password": word, "address": f"{word}@db-second"}
    assert "delete" not in [write.verb for write in fake.writes()[start:]]


def test_a_generated_argument_is_found_again_behind_a_new_one(fake, fake_stack, tmp_path):
    arguments = 'args: [{{ .Values.more }} --key, "{{ randAlphaNum 20 }}", --listen-on-all-hosts], env: ['
    chart = write_chart(tmp_path / "shop", TEMPLATE.replace("env: [", arguments), VALUES)
    fake_stack.configure({"shop": chart}).up().ok()
    first = containers(fake.get(DEPLOYMENT))[0]["args"]
    fake_stack.configure({"shop": {**chart, "values": {"more": "-v,"}}}).up().ok()
    assert containers(fake.get(DEPLOYMENT))[0]["args"] == ["-v", *first]


@pytest.mark.parametrize("spelt", [str.lower, str.upper])
def test_two_uuids_that_share_a_group_by_chance_are_still_wholly_random(spelt):
    first, second, live = (
        SECRET.kind.new("keys", "shop", stringData={"seed": spelt(seed)})
        for seed in ("0f8fad5b-d9cb-469f-a165-70867728950e", "7c9e6679-7425-469f-944b-e07fc1f90ae7", "kept")
    )
    rendered = Rendered("shop", "1", "shop", [Sourced(first, "")], [], second_render=[second])

    kept = with_first_values(rendered, lambda _: {**live, "data": stored_data(live)}, Secrets([]))

    assert kept.chart_objects[0].obj == live
