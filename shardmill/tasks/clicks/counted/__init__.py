"""Vocabularies whose keys are counted, and whose ids 0 and 1 are reserved.

    scan     each piece of a shard stores its distinct keys and their counts, sorted by bucket
    tally    each range of buckets adds those up, and stores the keys that get ids as a segment
    convert  each part looks its keys up in a hash table of all the segments

No task holds more than a bounded number of counted keys, so counting works past memory.
"""

__all__: list[str] = []
