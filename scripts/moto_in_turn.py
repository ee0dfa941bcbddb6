"""Runs moto's server, one request at a time: its Kinesis loses records that are put side by side."""

import importlib
import threading

server = importlib.import_module("moto.server")
turn, answer = threading.Lock(), server.DomainDispatcherApplication.__call__


def answer_in_turn(*arguments: object) -> object:
    with turn:
        return answer(*arguments)


server.DomainDispatcherApplication.__call__ = answer_in_turn
server.main()
