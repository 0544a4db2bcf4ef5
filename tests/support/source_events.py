"""Small processes whose events fire on a source."""

from support.pipelines import flows, iot
from support.snippets import element, model

HOT = iot("trigger", condition="value > 30")


def event(kind, id, *extensions, attributes="", **settings):
    settings = {"device": id, "time": "t"} | settings
    source = iot("source", **{name: value for name, value in settings.items() if value})
    inside = "<conditionalEventDefinition><condition/></conditionalEventDefinition>"
    return element(kind, source + "".join(extensions), attributes, inside, id)


def starting(*extensions, work="act", **settings):
    start = event("startEvent", "alarm", *extensions, **settings)
    return model(start + element("userTask", id=work) + flows(f"alarm {work}"))


def waiting(*extensions, after="after", split="", **settings):
    catch = event("intermediateCatchEvent", "wait", *extensions, **settings)
    nodes = element("startEvent", id="s") + catch + element("task", id=after)
    return model(split + nodes + flows(f"s wait {after}"))


def guarded(*extensions, interrupts=True, **settings):
    """The boundary event `hot` on the task `work`, and `cool` after it."""
    where = f'attachedToRef="work" cancelActivity="{str(interrupts).lower()}"'
    boundary = event("boundaryEvent", "hot", *extensions, attributes=where, **settings)
    tasks = element("userTask", id="work") + element("task", id="cool")
    return model(tasks + boundary + flows("hot cool"))


def finish_all(engine):
    for instance in engine.instances():
        for job in instance.jobs:
            engine.complete(job.id)


def started(engine):
    return [instance.variables["alarm"]["value"] for instance in engine.instances()]
