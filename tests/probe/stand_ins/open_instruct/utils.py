def ray_get_with_progress(ray_refs, desc="Processing", enable=True, timeout=None):
    results = [ref.future().result(timeout) for ref in ray_refs]
    return results, [2.0**position for position in range(len(results))]
