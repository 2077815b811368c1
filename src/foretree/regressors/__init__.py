"""Lines, trees and networks that predict one array from another."""
