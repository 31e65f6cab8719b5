"""Merge one pod spec over another."""

from typing import Any


def merged(base: Any, overlay: Any, key: str = "") -> Any:
    """Give `base` with `overlay` merged over it.

    Mappings merge by key, and null removes one. List items merge by name, tolerations add, and the rest replace.
    """
    if isinstance(overlay, dict):
        base = base if isinstance(base, dict) else {}
        if "name" in overlay and {"value", "valueFrom"} & overlay.keys():
            base = {}  # a variable has one source
        return {
            name: merged(base.get(name), overlay[name], name) if name in overlay else base[name]
            for name in base | overlay
            if overlay.get(name, True) is not None
        }
    if not (isinstance(base, list) and isinstance(overlay, list) and overlay):
        return overlay
    if key == "tolerations":
        return base + [item for item in overlay if item not in base]
    if not all(isinstance(item, dict) and "name" in item for item in overlay):
        return overlay
    # One volume may be mounted at several paths, and a path holds one volume.
    identity = "mountPath" if key == "volumeMounts" and all("mountPath" in item for item in overlay) else "name"
    items = {item.get(identity): item for item in base}
    for item in overlay:
        items[item[identity]] = item if key == "volumes" else merged(items.get(item[identity]), item)
    return list(items.values())
