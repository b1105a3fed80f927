from .board.simulated import SimulatedBoard as SimulatedBoard
